"""The checks that `nodemedic doctor` runs on the stack. Each remedy defines its own checks."""

from collections.abc import Iterator
from itertools import islice

from nodemedic.aws import messaging
from nodemedic.aws.iam import denials
from nodemedic.aws.pager import Pager
from nodemedic.commands import declared_rights, slack_app
from nodemedic.commands.set_up import cluster_size
from nodemedic.commands.stack import dead_letter_queues
from nodemedic.engine.publishing import unsent
from nodemedic.kit.checks import APPLY_RBAC, Check, Examination, judged
from nodemedic.kit.scope_checks import SCOPES
from nodemedic.model.clock import minutes, since
from nodemedic.model.errors import PermanentError, TemporaryError
from nodemedic.model.text import count, shell, some
from nodemedic.world import Services, Snapshot

# nodemedic alone can run ten invocations at once, which is a new account's whole Lambda limit.
_FEWEST_SLOTS = 50
_MOST_COUNTED = 200


def _redeploy(services: Services) -> str:
    otherwise = "if that changes nothing: docs/deploy.md#missing-iam-rights"
    return f"{services.how_to_deploy()}  # {otherwise}"


def rbac(snapshot: Snapshot) -> Iterator[Check]:
    """Check the rights in infra/rbac.yaml. Remedies check the rights that policy keys add."""
    rights = [one for one in declared_rights.in_the_cluster() if one.file == "rbac.yaml"]
    needed = {each: not one.is_optional for one in rights for each in one.each()}

    def lacking(*, required: bool) -> list[str]:
        return [
            f"{one.verb} {one.resource}"
            for one, is_required in needed.items()
            if is_required == required and not snapshot.world.access.we_may(*one)
        ]

    missing = lacking(required=True)
    if not missing and (optional := lacking(required=False)):
        unseen = "a webhook, a LimitRange or a Job's backoffLimit may go unseen"
        unnamed = f"may not {some(optional, 4)}, so {unseen}"
        yield Check("optional RBAC", "skipped", unnamed, APPLY_RBAC)
    if snapshot.world.access.we_may("get", "pods/log"):
        unused = "nodemedic may read every pod's log, which it never does"
        yield Check("unused RBAC for logs", "skipped", unused, APPLY_RBAC)
    yield judged(
        "RBAC",
        f"all {sum(needed.values())} verbs are granted",
        (missing and f"may not {some(missing, 30)}") or None,
        APPLY_RBAC,
    )


def iam(services: Services) -> Iterator[Check]:
    try:
        denied = list(denials(services.aws, services.settings, declared_rights.in_aws()))
    except TemporaryError as error:
        # IAM may be unreachable from subnets that have VPC endpoints but no NAT gateway.
        yield Check("IAM", "skipped", f"IAM cannot be asked: {error}")
        return
    except PermanentError as error:
        yield Check("IAM", "failed", f"could not be checked: {error}", _redeploy(services))
        return
    if doubtful := [one.action for one in denied if one.by_organization]:
        maybe = f"the organization's policies may deny {some(doubtful, 30)}"
        yield Check("IAM and the organization", "skipped", f"{maybe}; `drill` tries the real calls")
    missing = sorted({one.action for one in denied if not one.by_organization})
    problem = f"may not {some(missing, 60)}" if missing else None
    yield judged("IAM", "the role has every right that it needs", problem, _redeploy(services))


def rules(services: Services) -> Iterator[Check]:
    settings = services.settings
    targets = {
        "events": settings.arn("lambda", f"function:{settings.stack}-events"),
        "waves": settings.queue_arn(settings.urgent_queue),
        "the sweep": settings.arn("lambda", f"function:{settings.stack}-sweep"),
    }
    for what, target in targets.items():
        name, found = f"rule for {what}", messaging.rules_to(services.aws, target)
        if any(found.values()):
            yield Check(name, "ok", "it is on")
        elif found:
            enable = shell("aws", "events", "enable-rule", "--name", min(found))
            yield Check(name, "failed", f"{min(found)} is disabled", enable)
        else:
            yield Check(name, "failed", "there is none", _redeploy(services))


def lambda_limit(services: Services) -> Iterator[Check]:
    slots = services.account.slots()
    has = f"{count(slots, 'invocation')} may run at once"
    few = f"{has}, so any other function in the account can hold a drain up"
    problem = few if slots < _FEWEST_SLOTS else None
    yield judged("Lambda limit", has, problem, slack_app.ASK_FOR_SLOTS)


def pager(services: Services) -> Iterator[Check]:
    topic = services.settings.pager_topic
    subscribers = Pager(services.aws, topic).subscribers()
    if confirmed := [one.protocol for one in subscribers if one.is_confirmed]:
        yield Check("pager", "ok", f"subscribed by {some(confirmed)}; `drill --page` tries it")
    elif subscribers:
        fix = "open the link in SNS's confirmation message, or subscribe again"
        yield Check("pager", "failed", "no subscription is confirmed, so nobody is paged", fix)
    else:
        subscribe = shell("aws", "sns", "subscribe", "--topic-arn", topic, "--protocol", "https")
        fix = f"{subscribe} --notification-endpoint URL  # docs/slack.md#connect-a-pager"
        unheard = "the topic has no subscriber, so nobody is paged"
        yield Check("pager", "skipped", unheard, fix, is_advised=True)


def dead_letters(services: Services) -> Iterator[Check]:
    waiting = [
        count(n, name)
        for name, (dead, _) in dead_letter_queues(services).items()
        if (n := dead.length())
    ]
    yield judged(
        "dead letters",
        "none",
        f"waiting: {', '.join(waiting)}" if waiting else None,
        "nodemedic redrive",
    )


def unsent_events(services: Services) -> Iterator[Check]:
    waiting = [one.at for one in islice(unsent(services).all(), _MOST_COUNTED)]
    # The sweep needs a minute or two to send an event that was only slow.
    late = sum(since(at) > minutes(5) for at in waiting)
    problem = f"EventBridge has not taken {count(late, 'event')} or more" if late else None
    fix = "search the log group for 'EventBridge will be tried again'  # docs/events.md#delivery"
    yield judged("events", "none is overdue", problem, fix)


RBAC = Examination("RBAC", rbac)


def of_the_stack(services: Services) -> list[Examination]:
    return [
        Examination("IAM", lambda _: iam(services), needs_cluster=False),
        Examination("rules", lambda _: rules(services), needs_cluster=False),
        Examination("Lambda limit", lambda _: lambda_limit(services), needs_cluster=False),
        Examination("dead letters", lambda _: dead_letters(services), needs_cluster=False),
        Examination("events", lambda _: unsent_events(services), needs_cluster=False),
        SCOPES,
        Examination("cluster size", cluster_size.check),
        Examination("pager", lambda _: pager(services), needs_cluster=False),
        Examination("Slack", lambda _: slack_app.checks(services), needs_cluster=False),
        Examination("Slack's cap", lambda _: slack_app.cap_check(services), needs_cluster=False),
    ]
