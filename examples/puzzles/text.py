"""What the readers of puzzle files share."""

from __future__ import annotations

import sys
from pathlib import Path


class FormatError(ValueError):
    """A malformed entry, with the line on which it stands."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def read_text(path: Path) -> str:
    """The UTF-8 text of a file, or of standard input for ``-``."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    # A stray byte does no harm in a comment, and is reported as a bad symbol anywhere else.
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number as an editor shows it."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
