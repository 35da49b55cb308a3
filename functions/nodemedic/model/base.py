"""The base classes of what nodemedic validates and stores."""

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """Part of a record, queue message or annotation.

    Old versions must stay readable, so a new field needs a default. Validators are built on
    first use, which keeps the unused ones out of a cold start.
    """

    model_config = ConfigDict(defer_build=True)


class Strict(BaseModel):
    """Something that a person wrote, where an unknown key is a mistake."""

    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True)
