"""`nodemedic preview`: what nodemedic would find and do, with the caller's own rights and no stack.

It runs the real detectors and planners. Both of its connections refuse anything but a read.
"""

from nodemedic.preview.connecting import connect
from nodemedic.preview.next_steps import next_steps
from nodemedic.preview.survey import survey
from nodemedic.preview.view import view

__all__ = ["connect", "next_steps", "survey", "view"]
