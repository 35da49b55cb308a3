"""Events in, signals out."""

from nodemedic.signals.envelopes import parse_event, split_batch

__all__ = ["parse_event", "split_batch"]
