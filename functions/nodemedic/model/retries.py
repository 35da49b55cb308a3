"""The retry budget of a Kubernetes Job, which counts an evicted pod as a failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from nodemedic.model.pods import Pod

FailureAction = Literal["Ignore", "Count", "FailJob", "FailIndex"]
Exhausted = Literal["backoff_limit", "limit_per_index", "failure_policy"]
FAILURES_OF_INDEX = "batch.kubernetes.io/job-index-failure-count"


@dataclass(frozen=True)
class Retries:
    # `backoffLimit` and `backoffLimitPerIndex`.
    limit: int
    limit_per_index: int | None
    failed: int
    # What its `podFailurePolicy` does with an evicted pod.
    on_eviction: FailureAction
    annotations: Mapping[str, str]
    # What the Job itself shows of its end: its `activeDeadlineSeconds`, and the share of its
    # completions that have succeeded.
    ends_by: datetime | None = None
    completed: float = 0

    def exhausted_by(self, evicted: Sequence[Pod], uncounted: int) -> Exhausted | None:
        """The limit that these evictions would use up, if any.

        `uncounted` is the number of lost pods that `failed` does not include yet.
        """
        if self.on_eviction != "Count":
            return None if self.on_eviction == "Ignore" else "failure_policy"
        if self.limit_per_index is not None:
            counts = (pod.annotations.get(FAILURES_OF_INDEX, "0") for pod in evicted)
            most = max((int(one) for one in counts if one.isdecimal() and len(one) < 10), default=0)
            if most + 1 >= self.limit_per_index:
                return "limit_per_index"
        return "backoff_limit" if self.failed + uncounted + len(evicted) >= self.limit else None

    def is_failed_by(self, evicted: Sequence[Pod]) -> bool:
        """Whether these evictions would exceed a limit, and not only use it up."""
        per_index = None if self.limit_per_index is None else self.limit_per_index + 1
        one_more = replace(self, limit=self.limit + 1, limit_per_index=per_index)
        return one_more.exhausted_by(evicted, 0) is not None
