"""Turns what `--stack` was given into the stacks to ask, each with its region and profile."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, field_validator

from nodemedic.cli.files import read_file
from nodemedic.model.base import Strict
from nodemedic.model.errors import BadInput
from nodemedic.model.text import clip, redact, suggestion
from nodemedic.policy.yaml_file import read_yaml

ALL = "all"
MOST_STACKS = 50
# `--profile` and `--region` may stand before or after the command, so they are passed on in these
# variables. Unlike AWS's own, they tell what was typed from what the shell happens to have.
FLAGS = {"profile": "NODEMEDIC_PROFILE_FLAG", "region": "NODEMEDIC_REGION_FLAG"}
_NAME, _REGION = r"[A-Za-z0-9][\w.-]{0,127}", r"[A-Za-z]+(?:-[A-Za-z]+)+-\d+"
_TYPED = re.compile(
    rf"(?P<name>{_NAME})(?:@(?P<region>{_REGION}))?(?:/(?P<profile>.{{1,200}}))?", re.ASCII
)


class Address(NamedTuple):
    # What to give `--stack` for this stack alone.
    label: str
    stack: str
    # None stands for the usual one of the caller's environment.
    region: str | None = None
    profile: str | None = None


class Chosen(NamedTuple):
    addresses: list[Address]
    # It goes by what was typed, so the JSON of `--stack all` is the same for one stack as for ten.
    is_fleet: bool


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


_Name = Annotated[str, _like(_NAME, "a name of letters, digits, dots, hyphens and underscores")]


class _Entry(Strict):
    name: _Name
    stack: _Name | None = None
    region: Annotated[str, _like(_REGION, "a region, such as us-east-1")] | None = None
    profile: str | None = Field(None, min_length=1)


class _FleetFile(Strict):
    stacks: list[_Entry] = Field([], max_length=MOST_STACKS)

    @field_validator("stacks")
    @classmethod
    def _are_told_apart(cls, stacks: list[_Entry]) -> list[_Entry]:
        names = [one.name.lower() for one in stacks]
        if ALL in names:
            raise ValueError(f'"{ALL}" stands for every stack, so none may have that name')
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'two have the name "{repeated[0]}"')
        return stacks


def fleet_file() -> Path:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "nodemedic/fleet.yaml")
    return Path(os.environ.get("NODEMEDIC_FLEET") or usual).expanduser()


def chosen(given: Sequence[str] | None) -> Chosen:
    """Each of `given` is one `--stack`, and may list several stacks with commas."""
    typed = [word.strip() for one in given or () for word in one.split(",") if word.strip()]
    if not typed:
        raise BadInput("name the stack with --stack or NODEMEDIC_STACK")
    named = _in_the_file()
    # A stack that is named twice would count twice in the totals.
    found: dict[tuple[str | None, ...], Address] = {}
    is_fleet = len(typed) > 1
    for word in typed:
        is_all = word.lower() == ALL and bool(named)
        is_fleet |= is_all
        for one in map(_with_flags, named.values() if is_all else [_address(word, named)]):
            region = one.region or (None if one.profile else os.environ.get("AWS_REGION"))
            found.setdefault((one.stack, region, one.profile), one)
    if len(found) > MOST_STACKS:
        raise BadInput(f"--stack takes at most {MOST_STACKS} stacks")
    return Chosen(list(found.values()), is_fleet)


def _with_flags(address: Address) -> Address:
    """Where a flag and the stack disagree, either might lead to a cluster that was not meant."""
    typed = {key: os.environ.get(variable) for key, variable in FLAGS.items()}
    for key, own in {"profile": address.profile, "region": address.region}.items():
        if own and typed[key] not in (None, own):
            raise BadInput(
                f"{address.label} has the {key} {own}, but --{key} says {typed[key]}. Leave that"
                " out, or write --stack NAME@REGION/PROFILE"
            )
    return address._replace(region=address.region or typed["region"])


def _in_the_file() -> dict[str, Address]:
    """By name in lower case. Only a file that NODEMEDIC_FLEET names has to exist."""
    file = fleet_file()
    if not (file.exists() or os.environ.get("NODEMEDIC_FLEET")):
        return {}
    try:
        fleet, _ = read_yaml(read_file(str(file)), str(file), _FleetFile)
    except BadInput as error:
        raise BadInput(
            f"{error}. A fleet file is like `stacks: [{{name: prod, region: eu-west-1}}]`; to do"
            f" without it, set NODEMEDIC_FLEET={os.devnull}"
        ) from None
    return {
        one.name.lower(): Address(
            one.name, one.stack or one.name, one.region and one.region.lower(), one.profile
        )
        for one in fleet.stacks
    }


def _address(word: str, named: dict[str, Address]) -> Address:
    parts = _TYPED.fullmatch(word)
    if parts is None:
        raise BadInput(
            f'--stack: "{clip(redact(word), 80)}" is not NAME, NAME@REGION, NAME/PROFILE or'
            " NAME@REGION/PROFILE, with a region such as eu-west-1"
        )
    known = named.get(parts["name"].lower(), Address(word, parts["name"]))
    region = parts["region"].lower() if parts["region"] else known.region
    return Address(word, known.stack, region, parts["profile"] or known.profile)


def hint_for(address: Address) -> str:
    """What to append to the error for a stack that was not found."""
    named = _in_the_file()
    if address.stack.lower() == ALL and not named:
        return f'; "{ALL}" means every stack of the fleet file, and {fleet_file()} names none'
    is_listed = any(one.stack == address.stack for one in named.values())
    return "" if is_listed else suggestion(address.stack, (one.label for one in named.values()))
