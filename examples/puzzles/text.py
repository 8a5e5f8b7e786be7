"""What the readers of puzzle files share."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

# A few kilobytes can unpack to more than any machine's memory.
MAX_UNPACKED_BYTES = 100_000_000

_OPENERS: dict[bytes, Callable[[io.BytesIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class FormatError(ValueError):
    """A malformed entry, with the line on which it stands."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def read_text(path: Path) -> str:
    """The UTF-8 text of a file, or of standard input for ``-``. It may be gzip, bzip2 or xz."""
    data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    data = _unpacked(data)
    if b"\0" in data:
        raise ValueError("this is not UTF-8 text; save UTF-16, a workbook or an archive as UTF-8")
    # A stray byte does no harm in a comment, and is reported as a bad symbol anywhere else.
    return data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def _unpacked(data: bytes) -> bytes:
    opener = next((opener for magic, opener in _OPENERS.items() if data.startswith(magic)), None)
    if opener is None:
        return data
    try:
        with opener(io.BytesIO(data)) as file:
            data = file.read(MAX_UNPACKED_BYTES + 1)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"the compressed file is truncated or damaged ({error})") from error
    if len(data) > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e6:g} MB; "
            "unpack it yourself if you trust it"
        )
    return data


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number as an editor shows it."""
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
