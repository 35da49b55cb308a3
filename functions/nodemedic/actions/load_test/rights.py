"""The rights needed for a load test, which are those of any task's pod."""

from nodemedic.actions.run_pod.rights import RIGHTS as OF_A_POD

_WHY = ("Read the load test's template", "Run it")
RIGHTS = tuple(
    right._replace(policy_key="health.test.template", why=why)
    for right, why in zip(OF_A_POD, _WHY, strict=True)
)
