"""The short notices that a team gets in its own channel. They follow the on-call's message."""

from nodemedic.model.errors import ServiceError, TemporaryError
from nodemedic.present.slack import team_message
from nodemedic.runtime.telemetry import report_error
from nodemedic.slack.channel import NOT_EDITABLE, Channel
from nodemedic.slack.posts import TeamPost

_LASTING = (*NOT_EDITABLE, "not_in_channel", "restricted_action", "missing_scope", "access_denied")


def show(post: TeamPost, name: str, channel: Channel, cluster: str) -> None:
    """`name` is the team's channel. One that cannot be reached must not hold the on-call's up."""
    message = team_message(list(post.lines.values()), len(post.more), cluster)
    try:
        if post.address:
            channel.update(post.address, message)
        else:
            post.address = channel.post(message, to=name)
    except ServiceError as error:
        if isinstance(error, TemporaryError) and error.code not in _LASTING:
            raise
        report_error("a team's channel refused a notice", error)
    post.is_shown = True
