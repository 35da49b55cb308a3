"""Importing this module registers all the words that belong to no single remedy."""

import nodemedic.actions.cordon.words
import nodemedic.actions.drain.jobs.words
import nodemedic.actions.drain.surge_words
import nodemedic.actions.drain.words
import nodemedic.actions.hold.words
import nodemedic.actions.load_test.words
import nodemedic.actions.parts.words
import nodemedic.actions.replace.words
import nodemedic.actions.restart_pod.words
import nodemedic.actions.task.words
import nodemedic.views.admin_requests
import nodemedic.views.blocking
import nodemedic.views.engine_facts
import nodemedic.views.losses
import nodemedic.views.outages
import nodemedic.views.repeats  # noqa: F401
