"""Auto Scaling lifecycle hooks."""

from collections.abc import Callable
from datetime import timedelta

from nodemedic.aws.clients import Aws
from nodemedic.model.cloud import OUR_HOOK, Group
from nodemedic.model.errors import PermanentError
from nodemedic.model.gate import Gate, Write
from nodemedic.model.signals import LifecycleHook

_TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"


class Hooks:
    def __init__(self, aws: Aws, gate: Gate) -> None:
        self._aws, self._gate = aws, gate

    def on_terminate(self, group: Group) -> list[str]:
        return list(self.timeouts(group.asg))

    def timeouts(self, asg: str) -> dict[str, timedelta]:
        """For each terminate hook, how long it waits for a heartbeat."""
        answer = self._aws.autoscaling.describe_lifecycle_hooks(AutoScalingGroupName=asg)
        return {
            hook["LifecycleHookName"]: timedelta(seconds=hook["HeartbeatTimeout"])
            for hook in answer["LifecycleHooks"]
            if hook["LifecycleTransition"] == _TERMINATING
        }

    def install(self, group: Group) -> None:
        if self._gate.allows():
            self._aws.autoscaling.put_lifecycle_hook(
                AutoScalingGroupName=group.asg,
                LifecycleHookName=OUR_HOOK,
                LifecycleTransition=_TERMINATING,
                HeartbeatTimeout=300,
                # If nodemedic is gone, the instance still leaves and other hooks still run.
                DefaultResult="CONTINUE",
            )

    def remove(self, group: Group) -> None:
        if self._gate.allows(Write.UNDO):
            self._aws.autoscaling.delete_lifecycle_hook(
                AutoScalingGroupName=group.asg, LifecycleHookName=OUR_HOOK
            )

    def heartbeat(self, hook: LifecycleHook) -> bool:
        """False if the instance no longer waits on this hook."""
        return self._answer(self._aws.autoscaling.record_lifecycle_action_heartbeat, hook)

    def complete(self, hook: LifecycleHook) -> bool:
        return self._answer(
            self._aws.autoscaling.complete_lifecycle_action, hook, LifecycleActionResult="CONTINUE"
        )

    def _answer(self, operation: Callable[..., object], hook: LifecycleHook, **extra: str) -> bool:
        if not self._gate.allows(Write.UNDO):
            return True
        if hook.token:
            extra["LifecycleActionToken"] = hook.token
        try:
            operation(
                AutoScalingGroupName=hook.group,
                LifecycleHookName=hook.hook,
                InstanceId=hook.instance_id,
                **extra,
            )
        except PermanentError as error:
            if "No active Lifecycle Action" not in str(error):
                raise
            return False
        return True
