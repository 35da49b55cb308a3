"""Parses the text after `/nodemedic`, and undoes what phones and Slack do to it."""

import html
import re
import shlex
from argparse import ArgumentParser
from typing import Any, NoReturn

from nodemedic.commands.arguments import Argument, arguments_of
from nodemedic.commands.registry import COMMANDS, UPKEEP, Command
from nodemedic.model.errors import BadInput
from nodemedic.model.text import clip, suggestion
from nodemedic.slack.slash_commands import USUAL

IN_SLACK = {name: one for name, one in COMMANDS.items() if one.group not in (UPKEEP, None)}
_HELP = ("help", "--help", "-h", "?")
_MOST_IDS = 10
# Slack takes `ip-10-0-1-2.ec2.internal` for an address, and sends `<http://NAME|NAME>`.
_LINK = re.compile(r"<(?:https?://|mailto:|tel:)([^|>]*)(?:\|([^>]*))?>")
# A phone turns two dashes into a long one, and bends its quotes. A single quote counts only
# around words, since inside one it is an apostrophe.
_LONG_DASH = re.compile(r"(?<!\S)-?[\u2013\u2014\u2212]-?(?=[A-Za-z])")
_DOUBLE_QUOTES = re.compile("[\u201c\u201d\u201e\u00ab\u00bb]")
_SINGLY_QUOTED = re.compile(r"(?<![^\s=])['\u2018\u201a]([^\"]*?)['\u2019\u2018](?!\S)")


class Help(Exception):
    """Carries the help text that was asked for. No command is run."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{self.prog}: {clip(message, 300)}\nUsage: {usage(IN_SLACK[self.prog])}")


def requests_in(text: str, slash: str = USUAL) -> list[dict[str, Any]]:
    """One request, or one for each id if several are given. Raises BadInput or Help."""
    words = _words(text)
    if words and f"/{words[0].lower().lstrip('/')}" in (USUAL, slash):
        del words[0]
    words[:1] = [word.rstrip(".") for word in words[:1]]
    if not words or (words[0].lower() in _HELP and len(words) == 1):
        raise Help(overview(slash))
    wants_help = words[0].lower() in _HELP or any(one.lower() in _HELP[1:3] for one in words)
    name, *rest = words[1:] if words[0].lower() in _HELP else words
    command = _command(name.lower().rstrip("."), slash)
    if wants_help:
        raise Help(_help_for(command, slash))
    if command.name == "policy" and {"apply", "rollback"} & {word.lower() for word in rest}:
        raise BadInput("the policy says who may act from Slack, so only the CLI can change it")
    given = _parse(command, rest)
    request = {"command": command.name} | {k: v for k, v in given.items() if v not in (None, False)}
    # The line above drops the number 0, which equals False in Python.
    request |= {key: value for key, value in given.items() if type(value) is int}
    for key, values in request.items():
        if isinstance(values, list):
            if len(values) > _MOST_IDS:
                raise BadInput(f"{command.name}: at most {_MOST_IDS} at once")
            return [request | {key: value} for value in dict.fromkeys(values)]
    return [request]


def _words(text: str) -> list[str]:
    text = _LINK.sub(lambda link: link[2] or link[1].rstrip("/"), text)
    text = " ".join(html.unescape(text).replace("`", "").split())
    text = _LONG_DASH.sub("--", _SINGLY_QUOTED.sub(r'"\1"', _DOUBLE_QUOTES.sub('"', text)))
    reader = shlex.shlex(text, posix=True)
    reader.whitespace_split, reader.commenters, reader.quotes, reader.escape = True, "", '"', ""
    try:
        return list(reader)
    except ValueError:
        raise BadInput("a quote is opened and never closed") from None


def _command(name: str, slash: str) -> Command:
    if name in IN_SLACK:
        return IN_SLACK[name]
    if name in COMMANDS and COMMANDS[name].group == UPKEEP:
        raise BadInput(f"{name} looks after the stack, which only the CLI does")
    hint = suggestion(name, IN_SLACK) or f"; try {slash} help"
    raise BadInput(f'unknown command "{clip(name, 60)}"{hint}')


def _parse(command: Command, words: list[str]) -> dict[str, Any]:
    parser = _Parser(prog=command.name, add_help=False, allow_abbrev=False)
    for one in arguments_of(command.request):
        if one.positional:
            number = "+" if one.positional.many else None if one.is_required else "?"
            # Every name in Kubernetes, and every id, is in lower case. A group's may not be.
            read = str if one.key == "group" else str.lower
            parser.add_argument(one.key, nargs=number, type=read, metavar=_placeholder(one))
        elif one.kind is bool:
            parser.add_argument(one.flag, dest=one.key, action="store_true")
        else:
            kind: Any = str.lower if one.key in ("node", "namespace", "remedy") else one.kind
            parser.add_argument(one.flag, dest=one.key, type=kind, required=one.is_required)
    words = [re.sub(r"^--[\w-]+", lambda flag: flag[0].lower(), word) for word in words]
    given, unknown = parser.parse_known_args(words)
    if unknown:
        hint = "" if unknown[0].startswith("-") else '; a text with spaces needs "quotes"'
        parser.error(f'it does not take "{" ".join(unknown)}"{hint}')
    return vars(given)


def _placeholder(argument: Argument) -> str:
    return (argument.positional and argument.positional.metavar) or argument.key.upper()


def _spelled(argument: Argument) -> str:
    if argument.positional:
        return _placeholder(argument) + ("..." if argument.positional.many else "")
    return argument.flag if argument.kind is bool else f"{argument.flag} {_placeholder(argument)}"


def usage(command: Command, *, brief: bool = False) -> str:
    shown = (a for a in arguments_of(command.request) if a.is_required or a.positional or not brief)
    words = (_spelled(one) if one.is_required else f"[{_spelled(one)}]" for one in shown)
    return " ".join([command.name, *words])


def _help_for(command: Command, slash: str) -> str:
    meanings = (
        f"{_spelled(a)}: {a.description}" for a in arguments_of(command.request) if a.description
    )
    return "\n".join([f"{slash} {usage(command)}", str(command.request.__doc__), *meanings])


def overview(slash: str) -> str:
    lines = []
    for group in dict.fromkeys(one.group for one in IN_SLACK.values()):
        lines += [str(group).upper()]
        lines += [usage(one, brief=True) for one in IN_SLACK.values() if one.group == group]
        lines += [""]
    return "\n".join([*lines, f"{slash} help COMMAND explains one of them."])
