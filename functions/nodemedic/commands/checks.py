"""The doctor's checks of the stack itself. Each remedy brings its own."""

from collections.abc import Iterator, Mapping, Sequence

from nodemedic.commands.drill import ask_notifier
from nodemedic.commands.stack import dead_letter_queues
from nodemedic.kit.checks import APPLY_RBAC, Check, Examination, judged
from nodemedic.model.errors import ServiceError
from nodemedic.model.text import count, shell, some
from nodemedic.world import Services, Snapshot

# As in infra/rbac.yaml; a test holds the two together.
VERBS = {
    ("", "nodes"): ("get", "list", "patch"),
    ("", "pods"): ("get", "list", "delete"),
    ("", "pods/eviction"): ("create",),
    ("", "pods/status"): ("patch",),
    ("", "pods/log"): ("get",),
    ("", "events"): ("create", "list"),
    ("", "persistentvolumeclaims"): ("get",),
    ("", "persistentvolumes"): ("get",),
    ("", "resourcequotas"): ("list",),
    ("apps", "daemonsets"): ("get", "list"),
    ("apps", "deployments"): ("get",),
    ("apps", "statefulsets"): ("get",),
    ("storage.k8s.io", "volumeattachments"): ("list",),
    ("authorization.k8s.io", "subjectaccessreviews"): ("create",),
}
# Without these, only a message says less. A role from an earlier release lacks them.
OPTIONAL_VERBS = {
    ("admissionregistration.k8s.io", "mutatingwebhookconfigurations"): ("list",),
    ("admissionregistration.k8s.io", "validatingwebhookconfigurations"): ("list",),
}


def access(snapshot: Snapshot) -> Iterator[Check]:
    settings = snapshot.world.settings
    try:
        snapshot.world.access.we_may("get", "nodes")
        version = snapshot.world.access.version()
    except ServiceError as error:
        if error.code != "401":
            subnets = "SubnetIds=subnet-... SecurityGroupIds=sg-..."
            yield Check(
                "API reachable",
                "failed",
                str(error),
                f"sam deploy --parameter-overrides ClusterName={settings.cluster} {subnets}",
            )
            return
        yield Check("API reachable", "ok", "the API server answers")
        entry = (
            "--cluster-name",
            settings.cluster,
            "--principal-arn",
            settings.role,
            "--kubernetes-groups",
            "nodemedic",
        )
        kops = f"kops edit cluster {settings.cluster}  # map {settings.role} to the group nodemedic"
        fix = (
            kops
            if settings.cluster_endpoint
            else shell("aws", "eks", "create-access-entry", *entry)
        )
        yield Check(
            "identity mapped", "failed", f"the cluster does not know the role {settings.role}", fix
        )
    else:
        yield Check("API reachable", "ok", f"Kubernetes {version}")
        yield Check("identity mapped", "ok", "the cluster accepts the IAM token")


def rbac(snapshot: Snapshot) -> Iterator[Check]:
    def lacking(rights: Mapping[tuple[str, str], Sequence[str]]) -> list[str]:
        return [
            f"{verb} {resource}"
            for (group, resource), verbs in rights.items()
            for verb in verbs
            if not snapshot.world.access.we_may(verb, resource, group)
        ]

    missing = lacking(VERBS)
    if not missing and (optional := lacking(OPTIONAL_VERBS)):
        unnamed = f"may not {some(optional)}, so a webhook that hangs may go unnamed"
        yield Check("optional RBAC", "skipped", unnamed, APPLY_RBAC)
    yield judged(
        "RBAC",
        f"all {sum(map(len, VERBS.values()))} verbs are granted",
        (missing and f"may not {some(missing, 30)}") or None,
        APPLY_RBAC,
    )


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


def slack(services: Services) -> Iterator[Check]:
    answer = ask_notifier(services)
    if not answer["configured"]:
        yield Check("Slack", "skipped", "no SlackSecretArn was given")
        return
    fix = (
        "aws secretsmanager put-secret-value --secret-id SLACK_SECRET --secret-string"
        " file://slack.json"
    )
    yield judged("Slack", "it accepts the secret", answer["error"], fix)


RBAC = Examination("RBAC", rbac)


def of_the_stack(services: Services) -> list[Examination]:
    return [
        Examination("dead letters", lambda _: dead_letters(services), needs_cluster=False),
        Examination("Slack", lambda _: slack(services), needs_cluster=False),
    ]
