"""Restarts the surviving ranks of a job that has lost one, where the job asks for that.

The notice and the wait for a checkpoint are part of every drain (actions/notices.py). The restart
is chosen work, with one incident for each job, which the drains of all its nodes share.
"""

from nodemedic.actions.notice_facts import RanksDoomed
from nodemedic.kit.ladder import Ladder, Rung
from nodemedic.kit.remedy import Case, Remedy
from nodemedic.model.holding import HeldBy
from nodemedic.model.incident import About, Incident
from nodemedic.policy.sections import Training
from nodemedic.remedies.training.restart import restart_survivors, what_came_of_it
from nodemedic.remedies.training.symptom import job_has_lost_a_rank
from nodemedic.world import World


def admit(signal: RanksDoomed, world: World) -> list[Case]:
    job = signal.job
    return [Case(f"{job.key}/{job.mark}", signal, About(workloads=[job.key]))]


def is_quiet(incident: Incident) -> bool:
    """While it only waits for the drain, the drain's own message says all."""
    has_news = any(not one.minor for one in incident.conclusions) or incident.has(HeldBy)
    return not (has_news or incident.actions)


TRAINING = Remedy(
    name="training",
    section=Training,
    takes=(RanksDoomed,),
    admit=admit,
    ladder=Ladder(
        symptom=job_has_lost_a_rank, rungs=[Rung(restart_survivors)], out_of_rungs=what_came_of_it
    ),
    is_quiet=is_quiet,
)
