"""The words for a drain that a person has asked for."""

from nodemedic.actions.drain.words import drain_phase, summary
from nodemedic.model.clock import clock_time
from nodemedic.present.phrasebook import says
from nodemedic.remedies.drain.remedy import DrainEach, Drained, DrainNode

says(DrainNode, drain_phase)
says(Drained, lambda fact, i: f"{summary(i)}; cordoned until {clock_time(fact.cordoned_until)}")
says(DrainEach, lambda _, __: "cordoning the nodes")
