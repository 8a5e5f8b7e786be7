"""Cut rows into grids, where an empty row or a line of dashes may be a gap or a row of blanks."""

from __future__ import annotations

import math
from itertools import pairwise

from .sudoku_lines import Line
from .text import FormatError


def split_into_grids(rows: list[Line], size: int) -> list[list[Line]]:
    """The ``size`` rows of each grid, or nothing if the rows do not come out even."""
    # Blank lines and borders show where grids end, unless they also run through grids.
    cuts = [at for at in range(1, len(rows)) if rows[at].number > rows[at - 1].number + 1]
    paragraphs = [rows[start:end] for start, end in pairwise([0, *cuts, len(rows)])]
    if cuts and all(len(paragraph) >= size for paragraph in paragraphs):
        readings = [_split(paragraph, size) for paragraph in paragraphs]
        if all(readings):
            return [grid for grids in readings for grid in grids]
    return _split(rows, size)


def without_rules(lines: list[Line]) -> list[Line]:
    """Drop each line of dashes, unless the lines with clues write their blanks that way."""
    used = {""}.union(*(line.cells for line in lines if not line.may_be_a_gap))
    return [line for line in lines if used.issuperset(line.cells)]


def ambiguous_gap(line: Line) -> FormatError:
    """The error for a line that fits both as a gap and as blanks."""
    what = "line could be a rule" if any(line.cells) else "empty row could be a gap"
    return FormatError(line.number, f"this {what} or a row of blanks; write blanks as '.' or 0")


def _split(rows: list[Line], size: int) -> list[list[Line]]:
    rows = without_rules(rows)
    band = max(high for high in range(1, math.isqrt(size) + 1) if size % high == 0)
    filled: list[Line] = []
    gaps_between_bands = True
    for row in rows:
        if not row.may_be_a_gap:
            filled.append(row)
        elif len(filled) % band:
            gaps_between_bands = False
    if len(filled) % size:
        return _with_blank_rows(rows, size, band)
    grids = [filled[at : at + size] for at in range(0, len(filled), size)]
    # Gaps stand where boxes end, or after every row. Anywhere else they are more likely blanks.
    if gaps_between_bands or all(a.may_be_a_gap or b.may_be_a_gap for a, b in pairwise(rows)):
        return grids
    return _with_blank_rows(rows, size, band) or grids


def _with_blank_rows(rows: list[Line], size: int, band: int) -> list[list[Line]]:
    """The only reading in which gaps lie between grids, or between all of a grid's bands."""
    gaps = [row.may_be_a_gap for row in rows]
    # Where a grid's rows stand, counted from its first: without rules, and with one a band.
    shapes = (list(range(size)), [row + row // band for row in range(size)])
    # ways[end] counts the readings of rows[:end], and last[end] is the grid that ends one.
    ways: list[int] = [1]
    last: list[list[int]] = [[]]
    for end in range(1, len(rows) + 1):
        ways.append(ways[-1] if gaps[end - 1] else 0)
        last.append([])
        for shape in shapes:
            start = end - shape[-1] - 1
            if start < 0 or not ways[start] or all(gaps[start:end]):
                continue
            grid = [start + offset for offset in shape]
            if all(gaps[at] or at in grid for at in range(start, end)):
                ways[end], last[end] = min(2, ways[end] + ways[start]), grid
    if ways[-1] > 1:
        raise ambiguous_gap(rows[gaps.index(True)])
    grids, end = [], len(rows)
    while ways[-1] and end:
        if last[end]:
            grids.append([rows[at] for at in last[end]])
        end = last[end][0] if last[end] else end - 1
    return grids[::-1]
