"""The files that commands read and write. An error names the file."""

import sys
from pathlib import Path

from nodemedic.model.documents import MAX_BYTES
from nodemedic.model.errors import BadInput


def read_file(file: str) -> bytes:
    """Reads at most one byte past the size limit, which is enough for the parser to refuse it."""
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None


def write_file(file: Path, text: str, *, may_replace: bool = True) -> None:
    try:
        with file.open("w" if may_replace else "x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from None
