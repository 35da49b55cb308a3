"""Brings Slack up to date with a batch of notices."""

import hashlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from nodemedic.aws.table import Records
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.errors import TemporaryError
from nodemedic.model.messages import Notice
from nodemedic.present import slack as render
from nodemedic.present.slack import Message
from nodemedic.slack.channel import NOT_EDITABLE, Channel, Wait
from nodemedic.slack.posts import KEEP, Placement, Post, Stream, call_key

Tables = Callable[[str, Any, Callable[[Any], timedelta | None]], Records[Any]]
# A webhook cannot update a summary, so the next one waits for more news to gather.
_BETWEEN_SUMMARIES = seconds(15)
# Slack dates a message by its own clock.
_CLOCK_SKEW = seconds(30)


class Posts:
    def __init__(self, tables: Tables) -> None:
        self.posts: Records[Post] = tables("post", Post, lambda _: KEEP)
        self.placements: Records[Placement] = tables("placement", Placement, lambda _: KEEP)
        self.streams: Records[Stream] = tables("stream", Stream, lambda _: KEEP)
        # Only one notifier runs at a time, so a stream is read once for a whole batch.
        self._known: dict[str, Stream] = {}

    def of(self, incident_id: str) -> Post | None:
        placement = self.placements.get(incident_id)
        return self.posts.get(placement.post) if placement else None

    def place(self, notice: Notice) -> str:
        if placement := self.placements.get(notice.id):
            return placement.post
        # Somebody who asked for something looks for their own message.
        post_id, items = notice.id, []
        if notice.requested_by is None:
            name = notice.about.digest or notice.remedy
            stream = self._known.get(name) or self.streams.get(name) or Stream()
            self._known[name] = stream
            post_id = stream.place(notice)
            items.append(self.streams.item(name, stream))
        self.placements.put_all([*items, self.placements.item(notice.id, Placement(post=post_id))])
        return post_id


class Notifier:
    def __init__(self, tables: Tables, channel: Channel, cluster: str, whom: str) -> None:
        self._records, self._channel = Posts(tables), channel
        self._cluster, self._whom = cluster, whom
        self._open: dict[str, Post] = {}

    def take(self, notice: Notice) -> str:
        """Apply the notice to its post, and return the post's id for `flush`."""
        post_id = self._records.place(notice)
        if post_id not in self._open:
            self._open[post_id] = self._records.posts.get(post_id) or Post(id=post_id)
        post = self._open[post_id]
        post.take(notice)
        if post.only and not self._channel.can_update:
            # A webhook shows the start too, so it must not be folded into the outcome.
            self.flush(post_id)
        return post_id

    def flush(self, post_id: str) -> None:
        """Each call that Slack accepts is recorded at once, so a retry repeats nothing."""
        post = self._open[post_id]
        if self._channel.can_update:
            self._show(post)
            self._continue_thread(post)
        else:
            self._show_once(post)
        for notice in list(post.to_call):
            if post.only is None or post.address:
                # An update notifies nobody, so the call is a message of its own.
                self._channel.post(
                    render.incident_message(notice, self._cluster, self._whom), post.address
                )
            post.called.append(call_key(notice))
            post.to_call.remove(notice)
            self._save(post)
        self._save(post)

    def _message(self, post: Post) -> Message:
        if post.only:
            return render.incident_message(post.only, self._cluster, self._whom)
        entries = [
            (line.status or line.state, line.title, line.text) for line in post.lines.values()
        ]
        return render.summary_message(entries, self._cluster, self._whom)

    def _show(self, post: Post) -> None:
        message = self._message(post)
        shown = _digest(message.text)
        if post.attempted_at and not post.address:
            self._recover(post, post.attempted_at)
        if post.address and post.shown != shown:
            try:
                self._channel.update(post.address, message)
            except TemporaryError as error:
                if error.code not in NOT_EDITABLE:
                    raise
                post.address = None
        if post.address is None:
            post.attempted_at = post.attempted_at or now()
            self._save(post)
            address = self._channel.post(message, mark=post.id)
            post.address, post.posted_at, post.attempted_at = address, now(), None
            if post.only:
                # A new message has called the on-call by itself.
                post.called += map(call_key, post.to_call)
                post.to_call = []
            post.shown = shown
            self._save(post)
        post.shown = shown

    def _recover(self, post: Post, attempted_at: datetime) -> None:
        """Posting again would leave the first message at "In progress" for ever."""
        if address := self._channel.find(post.id, attempted_at - _CLOCK_SKEW):
            post.address, post.posted_at, post.attempted_at = address, attempted_at, None
            post.shown = ""

    def _continue_thread(self, post: Post) -> None:
        timeline = post.only.timeline if post.only else []
        fresh = [
            entry for entry in timeline if post.thread_until is None or entry.at > post.thread_until
        ]
        if fresh:
            self._channel.post(render.thread_message(fresh), post.address)
            post.thread_until = max(entry.at for entry in fresh)

    def _show_once(self, post: Post) -> None:
        """By webhook: the start, each proposal that waits for a person, and the outcome."""
        message = self._message(post)
        outcome = _digest(post.only.reason if post.only else message.text)
        proposals = [line.text for line in post.lines.values() if line.status == "approval"]
        if post.is_open and proposals:
            outcome = _digest(post.only.reason if post.only else "".join(proposals))
        is_start = post.is_open and not proposals
        shown = "start" if is_start else outcome
        if post.shown == shown or (is_start and post.posted_at):
            return
        if not post.only and post.posted_at and since(post.posted_at) < _BETWEEN_SUMMARIES:
            raise Wait(
                "gathering a summary", (_BETWEEN_SUMMARIES - since(post.posted_at)).total_seconds()
            )
        self._channel.post(message)
        post.shown, post.posted_at = shown, now()
        self._save(post)

    def _save(self, post: Post) -> None:
        self._records.posts.put(post.id, post)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
