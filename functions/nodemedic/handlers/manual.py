"""The on-call's requests, from the CLI or `aws lambda invoke`."""

from typing import Any

from nodemedic import __version__
from nodemedic.commands.registry import answer, parse_request
from nodemedic.handlers.wiring import engine
from nodemedic.model.base import fingerprint
from nodemedic.model.errors import BadInput, MedicError
from nodemedic.model.text import redact
from nodemedic.runtime.settings import own_settings
from nodemedic.runtime.telemetry import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Any, context: Any) -> dict[str, Any]:
    settings = own_settings()
    # A queue's URL has the account, the region and the stack in it.
    who = {"cluster": settings.cluster, "stack_id": fingerprint(settings.follow_up_queue)}
    return _reply_to(event) | who | {"version": __version__}


def _reply_to(event: Any) -> dict[str, Any]:
    try:
        page = answer(parse_request(event), engine())
        optional = {"next": page.next, "note": page.note}
        return {"ok": True, "result": page.result, **{k: v for k, v in optional.items() if v}}
    except MedicError as error:
        kind = "bad_request" if isinstance(error, BadInput) else "failed"
        # A refusal quotes what was typed, which may be a secret that was pasted by mistake.
        why = kind if isinstance(error, BadInput) else redact(str(error))
        logger.warning("a request was not met", extra={"error": why})
        return {"ok": False, "kind": kind, "error": str(error)}
