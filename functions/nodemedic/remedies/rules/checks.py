"""Checks, for `doctor` and `preview`, that each rule can fire. A typo would only be silent."""

from collections.abc import Iterator

from nodemedic.kit import task_checks
from nodemedic.kit.checks import Check, Examination
from nodemedic.model.text import count, shell, suggestion
from nodemedic.policy.health import Health
from nodemedic.policy.rules import Rule, Task
from nodemedic.remedies.rules import survey
from nodemedic.world import Snapshot


def can_rules_fire(snapshot: Snapshot) -> Iterator[Check]:
    return (_check(rule, snapshot) for rule in snapshot.policy.rules)


def _check(rule: Rule, snapshot: Snapshot) -> Check:
    name, condition = f"rule {rule.name}", rule.when.condition
    if rule.mode == "off":
        return Check(name, "skipped", "it is off")
    for wanted in (step.restart for step in rule.steps if isinstance(step, Task) and step.restart):
        if wanted not in (known := [one.key for one in snapshot.daemonsets]):
            problem = f'no DaemonSet "{wanted}"{suggestion(wanted, known)}'
            return Check(name, "failed", problem, shell("kubectl", "get", "daemonsets", "-A"))
    nodes = [node for node in snapshot.nodes.values() if survey.covers(rule, node, snapshot)]
    if not nodes:
        return Check(name, "skipped", "no node is in its groups at present")
    watched = f"in mode {rule.mode}, it watches {count(len(nodes), 'node')} for {rule.when}"
    types = {one.type for node in nodes for one in node.conditions}
    if condition and condition not in types:
        unset = f"{watched}, which none of them has{suggestion(condition, types)}"
        return Check(name, "skipped", unset)
    return Check(name, "ok", watched)


def _tasks(snapshot: Snapshot) -> list[Task]:
    steps = (step for rule in snapshot.policy.rules for step in rule.steps)
    return [step for step in steps if isinstance(step, Task)]


def can_pods_run(snapshot: Snapshot) -> Iterator[Check]:
    """The load tests' templates are checked here too, since all of them share one role."""
    tests = (one.test.template for one in snapshot.policy.everywhere(Health) if one.test)
    of_rules = (one.pod for one in _tasks(snapshot) if one.pod)
    return task_checks.of_templates([*of_rules, *tests], snapshot)


def can_documents_run(snapshot: Snapshot) -> Iterator[Check]:
    named = (one.document for one in _tasks(snapshot) if one.document)
    return task_checks.of_documents(named, snapshot)


CHECKS = (
    Examination("rules", can_rules_fire, needs_stack=False),
    Examination("PodTemplates", can_pods_run),
    Examination("SSM documents", can_documents_run),
)
