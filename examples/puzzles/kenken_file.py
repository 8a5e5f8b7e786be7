"""A reader for KenKen puzzles as JSON lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import iltn

from .text import FormatError

MAX_SIZE = 9
Cage = tuple[str, int, list[tuple[int, int]]]

# Besides white space: comments, and the punctuation of an array around the puzzles.
_BETWEEN = re.compile(r"(?:[\s,\[\]]+|(?:#|//)[^\n]*)*")


@dataclass(frozen=True)
class KenKen:
    """A grid's side, and its cages as ``(operation, target, [(row, column), ...])``."""

    size: int
    cages: list[Cage]


def parse_kenken(text: str) -> list[KenKen]:
    """Read objects with ``n`` and ``cages``, one a line, spread over lines, or in an array.

    >>> parse_kenken('{"n": 2, "cages": [{"op": "+", "target": 3, "cells": [[0, 0], [0, 1]]}]}')
    [KenKen(size=2, cages=[('+', 3, [(0, 0), (0, 1)])])]
    """
    puzzles = []
    for line, entry in _entries(text):
        try:
            size = _whole(_field(entry, "n"), "n")
            if not 1 <= size <= MAX_SIZE:
                raise ValueError(f"n is {size}, but sizes run from 1 to {MAX_SIZE}")
            cages = [_cage(cage) for cage in _list(_field(entry, "cages"), "cages")]
            iltn.kb.pack_cages(size, [cages])  # It knows what a cage may be.
        except ValueError as error:
            raise FormatError(line, str(error)) from error
        puzzles.append(KenKen(size, cages))
    if not puzzles:
        raise ValueError("no KenKen puzzle found")
    return puzzles


def _entries(text: str) -> Iterator[tuple[int, Any]]:
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            entry, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise FormatError(line, f"the entry is not valid JSON ({error})") from error
        yield line, entry


def _cage(entry: Any) -> Cage:
    operation = _field(entry, "op")
    if not isinstance(operation, str):
        raise ValueError(f"unknown operation {operation!r:.40}")
    cells = []
    for cell in _list(_field(entry, "cells"), "cells"):
        if not isinstance(cell, list) or len(cell) != 2:
            raise ValueError(f"a cell must be [row, column], not {cell!r:.40}")
        cells.append((_whole(cell[0], "a row"), _whole(cell[1], "a column")))
    return operation.strip().lower(), _whole(_field(entry, "target"), "a target"), cells


def _field(entry: Any, name: str) -> Any:
    if isinstance(entry, dict):
        for key, value in entry.items():
            if key.strip().lower() == name:
                return value
    raise ValueError(f"expected an object with {name!r}, found {entry!r:.60}")


def _list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{name} must be a list, not {value!r:.40}")
    return value


def _whole(value: Any, name: str) -> int:
    # Exports often write 4 as 4.0 or "4".
    if not (match := re.fullmatch(r"(-?[0-9]{1,18})(\.0*)?", str(value).strip())):
        raise ValueError(f"{name} must be a whole number, not {value!r:.40}")
    return int(match[1])
