"""Run a user's task on a node once: start it, wait for its result, and clean up after it.

A worker may die just after it has started the task. Each run therefore has a name that follows from
the stored action, and the next worker finds the run by that name instead of starting another.
"""

from datetime import datetime, timedelta
from typing import ClassVar

from nodemedic.actions.base import AT_ONCE, Action, Again, Outcome, Result, Stage, Step, Targets
from nodemedic.actions.cordon.cordon import NODE_GONE
from nodemedic.actions.task.facts import TaskEnded, TaskKind, TaskNotRun, TaskStarted
from nodemedic.model.base import fingerprint
from nodemedic.model.blocking import Intent
from nodemedic.model.clock import minutes, now, seconds, since
from nodemedic.model.endings import Conclusion
from nodemedic.model.tasks import TaskStatus

# A task notices a pause only when it polls.
_LONGEST_POLL = seconds(10)
# How long the next step waits for a task that timed out to stop.
_STOPS_WITHIN = minutes(1)


class Task(Action):
    """A subclass says how its kind of task is started, found, read and stopped."""

    PHASES = ("starting", "awaiting_start", "awaiting_result", "cleaning_up")
    task_kind: ClassVar[TaskKind]
    # nodemedic cannot freeze a user's code, so a pause has to stop it.
    stops_when_blocked = True

    node: str
    # It has this long to start, and then this long to run.
    timeout: timedelta
    # What a person can run to have it done.
    command: str | None = None
    # The pod's name or the command's id, once it is known to exist.
    run: str = ""
    # It was refused before anything was created, so there is nothing to look for or to stop.
    was_refused: bool = False

    @property
    def repair(self) -> Intent | None:
        return Intent(verb="run", target=self.task)

    @property
    def task(self) -> str:
        """The name of the PodTemplate or the document."""
        raise NotImplementedError

    @property
    def timeout_counts_from(self) -> datetime:
        return self.entered[self.phase]

    def by_hand(self, step: Step) -> str | None:
        return self.command

    def start(self, step: Step) -> str | Conclusion:
        """Start the task, and return its run. It is called only if `find` has found none."""
        raise NotImplementedError

    def find(self, step: Step) -> str | None:
        """The run that an earlier step has started without storing it."""
        raise NotImplementedError

    def read(self, step: Step) -> TaskStatus | None:
        """The status of `run`. None if it no longer exists."""
        raise NotImplementedError

    def stop(self, step: Step, status: TaskStatus) -> None:
        """Stop `run` if it has not ended, and remove what it leaves behind."""
        raise NotImplementedError

    def not_run(self, step: Step, status: TaskStatus) -> TaskNotRun:
        """The call for a person, for a run that never started or was interrupted."""
        return TaskNotRun(
            task_kind=self.task_kind,
            task=self.task,
            cause="interrupted" if status.state == "interrupted" else "not_started",
            detail=status.detail,
        )

    def mark(self, step: Step) -> str:
        """Tells this action's run from every other, and is the same for every worker."""
        return fingerprint(f"{step.incident.id} {self.key}")

    @property
    def may_give_way(self) -> bool:
        # The symptom may clear halfway through the task, because of the task.
        return False

    @property
    def was_tried(self) -> bool:
        """A task that a guard stopped is offered again. Otherwise a harsher step would follow."""
        return super().was_tried and (self.status != "undone" or self.reached("cleaning_up"))

    def targets(self, step: Step) -> Targets:
        # No guard blocks the clean-up.
        node = None if self.reached("cleaning_up") else step.world.nodes.get(self.node)
        return Targets([node] if node else [])

    def preview(self, step: Step) -> list[Intent]:
        verb, timeout = f"run_{self.task_kind}", int(self.timeout.total_seconds())
        return [Intent(verb=verb, target=self.task, detail=self.node, amount=timeout)]

    def advance(self, step: Step) -> Outcome:
        stages = [
            Stage(self._start_once, until="awaiting_start"),
            Stage(self._await_result, until="cleaning_up"),
            Stage(self._clean_up),
        ]
        if outcome := self.run_stages(stages, step):
            return outcome
        ended = step.incident.facts.last(TaskEnded, self.key)
        return Result.DONE if ended and ended.exit_code == 0 else Result.FAILED

    def undo(self, step: Step) -> None:
        if self.was_refused or not self._has_run(step):
            return
        if status := self.read(step):
            # It may have finished since the last poll, and must then not be run again.
            if status.state == "exited" and not self.reached("cleaning_up"):
                self._record_end(step, status)
            self.stop(step, status)

    def _has_run(self, step: Step) -> bool:
        self.run = self.run or self.find(step) or ""
        return bool(self.run)

    def _start_once(self, step: Step) -> Outcome:
        if not self._has_run(step):
            started = self.start(step) if step.world.nodes.get(self.node) else NODE_GONE
            if isinstance(started, Conclusion):
                self.was_refused = True
                return started
            self.run = started
        step.record(
            TaskStarted(task_kind=self.task_kind, task=self.task, node=self.node, run=self.run)
        )
        self.enter("awaiting_start")
        return Again.polling(now())

    def _await_result(self, step: Step) -> Outcome:
        status = self.read(step) or TaskStatus("interrupted", detail="its pod was deleted")
        if status.state == "running":
            self.enter("awaiting_result")
        began = self.timeout_counts_from
        if not status.is_over and since(began) < self.timeout:
            return Again.polling(began, until=began + self.timeout, most=_LONGEST_POLL)
        if status.state in ("waiting", "not_started", "interrupted"):
            return self.not_run(step, status) if step.world.nodes.get(self.node) else NODE_GONE
        self._record_end(step, status)
        # The result must be stored before the clean-up deletes its only other copy.
        return AT_ONCE

    def _record_end(self, step: Step, status: TaskStatus) -> None:
        ended = TaskEnded(
            task_kind=self.task_kind,
            task=self.task,
            run=self.run,
            exit_code=status.exit_code,
            timeout=self.timeout,
            message=status.detail,
        )
        step.record(ended)
        self.enter("cleaning_up")

    def _clean_up(self, step: Step) -> Outcome | None:
        """Also waits for a task that timed out to stop, so that no later step runs beside it."""
        if (status := self.read(step)) is None:
            return None
        self.stop(step, status)
        began = self.entered["cleaning_up"]
        if status.state == "exited" or since(began) > _STOPS_WITHIN or self.has_stopped(status):
            return None
        return Again.polling(began, most=_LONGEST_POLL)

    def has_stopped(self, status: TaskStatus) -> bool:
        """Whether none of its processes is left."""
        return status.is_over
