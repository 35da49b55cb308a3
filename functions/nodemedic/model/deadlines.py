"""The notice on one pod, where several drains may have a deadline for it.

The pod sees only the earliest, in `nodemedic/deadline`. While a drain that may be called off is
among them, `nodemedic/notices` lists all of them, so that the next earliest can be put back.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime, RootModel, ValidationError

from nodemedic.model.jobs import DEADLINE

NOTICES = "nodemedic/notices"
# The giver of every notice that is never taken back. The others go by their incident's id.
FORCED = "forced"
# No drain gives a deadline beyond this.
_FARTHEST = timedelta(days=366)

Annotations = Mapping[str, str]
# The annotations to set. None removes one.
Change = dict[str, str | None]


class _Listed(RootModel[dict[str, AwareDatetime]], defer_build=True):
    """The value of NOTICES."""


def shows_earlier(annotations: Annotations, deadline: datetime, now: datetime) -> bool:
    return any(at < deadline for at in _ahead(_read(annotations), now).values())


def given(annotations: Annotations, by: str, deadline: datetime, now: datetime) -> Change:
    """What to change so that the pod has this notice. Empty if it has it, or an earlier one."""
    present = _read(annotations)
    ahead = _ahead(present, now)
    if present.get(by) == deadline or (FORCED in ahead and ahead[FORCED] <= deadline):
        return {}
    return _written(ahead | {by: deadline}, annotations)


def taken_back(annotations: Annotations, by: str, now: datetime) -> Change:
    present = _read(annotations)
    if by not in present:
        return {}
    del present[by]
    return _written(_ahead(present, now), annotations)


def _ahead(deadlines: dict[str, datetime], now: datetime) -> dict[str, datetime]:
    return {giver: at for giver, at in deadlines.items() if now < at < now + _FARTHEST}


def _read(annotations: Annotations) -> dict[str, datetime]:
    """A pod's owner can write anything here. What is not a time counts as absent."""
    if DEADLINE not in annotations:
        return {}
    present: dict[str, datetime] = {}
    with suppress(KeyError, ValidationError):
        present = _Listed.model_validate_json(annotations[NOTICES]).root
    with suppress(ValueError):
        shown = datetime.fromisoformat(annotations[DEADLINE])
        if shown.tzinfo and shown not in present.values():
            present[FORCED] = shown
    return present


def _written(deadlines: dict[str, datetime], before: Annotations) -> Change:
    texts = {
        giver: at.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") for giver, at in deadlines.items()
    }
    wanted = {
        DEADLINE: min(texts.values(), default=None),
        NOTICES: json.dumps(texts, sort_keys=True) if texts.keys() - {FORCED} else None,
    }
    return {name: value for name, value in wanted.items() if before.get(name) != value}
