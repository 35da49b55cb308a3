"""Brings Slack up to date with a batch of notifications.

An incident has one message, which is edited as it goes on. An edit notifies nobody, so the message
is posted again when a person is needed, which is a *call* in this package. A batch may be retried
at any point, so each step that Slack accepts is stored at once and never repeated.
"""

from collections.abc import Mapping
from datetime import datetime

from nodemedic.aws.table import Records
from nodemedic.model.base import fingerprint
from nodemedic.model.chat import Message
from nodemedic.model.clock import now, seconds, since
from nodemedic.model.messages import Notice
from nodemedic.model.text import clip, some
from nodemedic.policy.sections import channel_of
from nodemedic.present import slack as render
from nodemedic.runtime.settings import Settings
from nodemedic.slack.channel import Address, Channel, Declined, Wait
from nodemedic.slack.posts import KEEP, Placement, Post, Stream, Tables, TeamPost, call_key
from nodemedic.slack.refusals import THREADS, SkippedPosts

# A webhook cannot edit a summary, so the next summary waits this long for more lines.
_BETWEEN_SUMMARIES = seconds(15)
# An on-call who has just been mentioned in a summary sees its next lines anyway.
_BETWEEN_CALLS = seconds(300)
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
        # An incident that a person asked for never goes into a summary, since they will look for
        # it.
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
    def __init__(
        self, tables: Tables, channel: Channel, settings: Settings, channels: Mapping[str, str]
    ) -> None:
        """`channels` has each team's channel, by namespace."""
        self._records, self._channel, self._channels = Posts(tables), channel, channels
        self._cluster, self._whom = settings.cluster, settings.slack_mention
        self._has_buttons = settings.slack_interactive and channel.can_update
        self._open: dict[str, Post] = {}
        self._skipped = SkippedPosts(tables)

    def take(self, notice: Notice) -> str:
        """Applies the notification to its post, and returns the post's id for `flush`."""
        post_id = self._records.place(notice)
        if post_id not in self._open:
            self._open[post_id] = self._records.posts.get(post_id) or Post(id=post_id)
        post = self._open[post_id]
        if post.take(notice) and self._channel.can_update:
            for name, text in self._for_teams(notice).items():
                # What a team must answer gets a message of its own, even in a storm.
                buttons, own = (
                    [one for one in notice.buttons if one.for_team],
                    f"{name} {notice.id}",
                )
                key = own if buttons or own in post.teams else name
                post.teams.setdefault(key, TeamPost()).take(notice.id, text)
                post.teams[key].offer(buttons if self._has_buttons else [])
        if post.only and not self._channel.can_update:
            # A webhook posts an incident's start separately, so a later notification in this batch
            # must not overwrite it first.
            self.flush(post_id)
        return post_id

    def flush(self, post_id: str) -> None:
        """Sends Slack whatever the post still lacks."""
        post = self._open[post_id]
        if not (post.only and post.only.is_for_teams_only):
            self._show_to_on_call(post)
        for key, team_post in post.teams.items() if self._channel.can_update else ():
            if not team_post.is_shown:
                self._show_to_team(team_post, key.partition(" ")[0])
                self._save(post)
        self._save(post)

    def _show_to_on_call(self, post: Post) -> None:
        if self._channel.can_update:
            self._show(post)
            self._continue_thread(post)
            self._show_in_thread(post)
        else:
            self._show_once(post)
            self._call_by_webhook(post)

    def _for_teams(self, notice: Notice) -> dict[str, str]:
        """The text for each team's channel. One team may have several namespaces."""
        news: dict[str, list[str]] = {}
        for namespace, text in notice.for_owners.items():
            if name := channel_of(namespace, self._channels):
                news.setdefault(name, []).append(f"{namespace}: {text}")
        return {name: clip("\n".join(its), 700) for name, its in news.items()}

    def _show_to_team(self, post: TeamPost, name: str) -> None:
        """`name` is the team's channel."""
        message = render.team_message(post.lines, len(post.more), self._cluster, post.buttons)
        with self._skipped.skipping(name):
            if not (post.address and self._update(post.address, message)):
                post.address = self._channel.post(message, to=name)
        post.is_shown = True

    def _in_full(self, notice: Notice, whom: str | None) -> Message:
        return render.incident_message(notice, self._cluster, whom, with_buttons=self._has_buttons)

    def _message(self, post: Post) -> Message:
        if post.only:
            return self._in_full(post.only, self._whom)
        entries = [
            (line.status or line.state, line.title, line.text) for line in post.lines.values()
        ]
        return render.summary_message(entries, self._cluster, self._whom)

    def _show(self, post: Post) -> None:
        message = self._message(post)
        shown = _digest(repr(message))
        if post.attempted_at and not post.address:
            self._recover(post, post.attempted_at)
        has_just_called = post.called_at and since(post.called_at) < _BETWEEN_CALLS
        if post.address and post.to_call and (post.only or not has_just_called):
            post.former, post.address, post.moves = post.address, None, post.moves + 1
            post.left_behind = list(post.in_thread)
        if post.address and post.shown != shown and not self._update(post.address, message):
            post.address = None
        if post.address is None:
            post.attempted_at = post.attempted_at or now()
            post.attempted_calls = [*map(call_key, post.to_call)]
            self._save(post)
            address = self._channel.post(message, post_key=post.key)
            post.address, post.posted_at, post.attempted_at = address, now(), None
            post.called_at = now() if post.to_call else post.called_at
            post.shown = shown
            post.note_called(post.attempted_calls)
            self._save(post)
        post.shown = shown
        post.note_called([*map(call_key, post.to_call)])
        if post.former:
            titles = (line.title for line in post.lines.values())
            self._update(post.former, render.moved_message(some(titles, 2)))
            post.former = None

    def _update(self, address: Address, message: Message) -> bool:
        """False if the message can no longer be edited, as when somebody has deleted it."""
        try:
            self._channel.update(address, message)
        except Declined:
            return False
        return True

    def _show_in_thread(self, post: Post) -> None:
        for notice in list(post.for_thread.values()):
            message, address = self._in_full(notice, None), post.in_thread.get(notice.id)
            is_of_use = self._has_buttons or render.status_of(notice) == "needs_person"
            if address and notice.id in post.left_behind and render.calls_somebody(notice):
                self._update(address, render.moved_message(notice.about.title))
                post.left_behind.remove(notice.id)
                address = None
                del post.in_thread[notice.id]
            if address:
                self._update(address, message)
            elif is_of_use:
                with self._skipped.skipping(THREADS):
                    if address := self._channel.post(message, post.address):
                        post.in_thread[notice.id] = address
            del post.for_thread[notice.id]
            self._save(post)

    def _call_by_webhook(self, post: Post) -> None:
        """Posts each incident of a summary that needs a person, since the summary may be delayed.

        A message about a single incident has the mention already.
        """
        post.for_thread = {}
        for notice in list(post.to_call):
            if post.only is None:
                self._channel.post(self._in_full(notice, self._whom))
            post.note_called([call_key(notice)])
            self._save(post)

    def _recover(self, post: Post, attempted_at: datetime) -> None:
        """Finds a message whose response was lost. Posting again would leave it outdated."""
        if address := self._channel.find(post.key, attempted_at - _CLOCK_SKEW):
            post.address, post.posted_at, post.attempted_at = address, attempted_at, None
            post.shown = ""
            post.note_called(post.attempted_calls)

    def _continue_thread(self, post: Post) -> None:
        timeline = post.only.timeline if post.only else []
        fresh = [
            entry for entry in timeline if post.thread_until is None or entry.at > post.thread_until
        ]
        if fresh:
            with self._skipped.skipping(THREADS):
                self._channel.post(render.thread_message(fresh), post.address)
            post.thread_until = max(entry.at for entry in fresh)

    def _show_once(self, post: Post) -> None:
        """A webhook cannot edit, so it posts only the start, each proposal and the outcome."""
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
    return fingerprint(text, 16)
