"""A reader for Sudoku as people keep it: a line a puzzle, or a line a row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from .text import FormatError, numbered_lines

SYMBOLS = "123456789ABCDEFGHIJKLMNOP"
# The sides that split into boxes.
SIZES = (4, 6, 8, 9, 10, 12, 14, 15, 16, 18, 20, 21, 22, 24, 25)

_SIDE_OF_AREA = {size * size: size for size in SIZES}
_BLANKS = ("", ".", "0", "_", "·")
_MARKS = frozenset("0123456789._·")
_BARS = re.compile(r"[|!│┃║]")
_BORDER = re.compile(r"[-=─━═]{2}|-\+|\+-")
_NOT_A_BORDER = re.compile(r"[0-9A-Za-z]")
_DATE = re.compile(r"\d{4}[-/.]\d\d[-/.]\d\d|\d\d?[-/]\d\d?[-/]\d{4}|\d\d\.\d\d\.(19|20)\d\d")
_COMMENT = re.compile(r"(^|\s)(#|//).*|^\s*%.*")


@dataclass(frozen=True)
class Sudoku:
    """Clues row by row, as indices into ``symbols`` with -1 for a blank."""

    cells: list[int]
    symbols: str

    @property
    def size(self) -> int:
        """The side of the grid."""
        return len(self.symbols)


@dataclass(frozen=True)
class _Line:
    number: int
    cells: list[str]


def parse_sudoku(text: str) -> list[Sudoku]:
    """Read every puzzle, skipping titles, headers, comments, borders and other columns.

    >>> [puzzle.cells[:4] for puzzle in parse_sudoku("Monday\\n1,,,4\\n,,1,\\n,1,,\\n4,,,1")]
    [[0, -1, -1, 3]]
    """
    puzzles = [puzzle for block in _blocks(text) for puzzle in _read_block(block)]
    if not puzzles:
        raise ValueError("no Sudoku found; expected UTF-8 text with a puzzle or a row on each line")
    return puzzles


def _blocks(text: str) -> Iterator[list[_Line]]:
    """The runs of lines with cells that lie between titles."""
    block: list[_Line] = []
    lines = numbered_lines(text)
    if lines and lines[0][1].strip() == str(len(lines) - 1):  # A count of the puzzles below.
        del lines[0]
    for number, line in lines:
        line = re.sub(r"[\"'\[\]]", "", _COMMENT.sub("", re.sub(r"\],", "]", line))).upper()
        if not line.strip() or (_BORDER.search(line) and not _NOT_A_BORDER.search(line)):
            continue
        cells = _grid_in_a_column(line, number) or _cells(line)
        if _is_data(cells) and not _DATE.fullmatch(line.strip(" \t,;")):
            block.append(_Line(number, cells))
        elif any(cells):
            yield block
            block = []
    yield block


def _grid_in_a_column(line: str, number: int) -> list[str]:
    """The puzzle among columns such as an identifier, a solution and a rating."""
    fields = [field for field in re.split(r"[\s,;:|]+", line) if len(field) >= 15]
    fields = [field for field in fields if _is_data(list(field))]
    grids = [field for field in fields if len(field) > max(SIZES)]
    if not grids:
        return list(max(fields, key=_count_blanks)) if 0 < len(fields) <= 2 else []
    puzzle = max(grids, key=_count_blanks)
    if sum(len(grid) == len(puzzle) and _count_blanks(grid) > 0 for grid in grids) > 1:
        raise FormatError(number, "two columns hold a grid with blanks; keep one puzzle a line")
    return list(puzzle.replace("/", ""))


def _count_blanks(field: str) -> int:
    return sum(symbol in _BLANKS for symbol in field)


def _cells(line: str) -> list[str]:
    if separator := next((mark for mark in ";,\t" if mark in line), None):
        fields = [field.strip() for field in line.split(separator)]
        filled = [field for field in fields if field]
        if len(filled) == 1 and len(filled[0]) > 3:  # A title or a whole row, in one column.
            return _cells(filled[0])
        # A table with gaps is often saved with its numbers as floats.
        return [re.sub(r"(?<=\d)\.0$", "", field) for field in fields if not _BARS.match(field)]
    boxes = _BARS.split(line.strip())
    if len(boxes) > 2 and not boxes[0] and not boxes[-1]:
        boxes = boxes[1:-1]
        if len(boxes) in SIZES and all(re.fullmatch(r" *([12]\d|\S)? *", box) for box in boxes):
            return [box.strip() for box in boxes]
        if all(re.fullmatch(r"( .)+ ", box) for box in boxes):  # A space may be a blank.
            return [cell.strip() for box in boxes for cell in box[1::2]]
    words = " ".join(boxes).split()
    if len(words) >= 10 and all(len(word) <= 2 for word in words):
        return words
    return list("".join(words))


def _is_data(cells: list[str]) -> bool:
    """Whether these are meant as cells, even if some are wrong, and not as words."""
    filled = [cell for cell in cells if cell]
    marks = sum(set(cell) <= _MARKS for cell in filled)
    if len(cells) < min(SIZES):
        return False
    if marks >= 0.75 * len(filled) or (len(cells) > 2 * max(SIZES) and marks >= len(cells) / 3):
        return True
    if marks == len(filled) - 1 > 1 and len(filled) < len(cells):  # One slip in a sparse row.
        return True
    if len(cells) in _SIDE_OF_AREA and len(cells) > 80 and all(len(cell) == 1 for cell in cells):
        return len(set(cells)) <= _SIDE_OF_AREA[len(cells)] + 1
    if len(cells) not in SIZES or len(cells) < 10:
        return False
    # Rows of large grids are mostly letters, but unlike words they have blanks or repeat none.
    legal = _MARKS | set(SYMBOLS[: len(cells) + 9])
    distinct = len(set(cells)) == len(cells)
    return set(filled) <= legal and (distinct or any(cell in _BLANKS for cell in cells))


def _read_block(block: list[_Line]) -> Iterator[Sudoku]:
    block = _without_final_separators(block)
    widths = Counter(len(line.cells) for line in block if any(line.cells))
    usual = max(widths, key=widths.__getitem__, default=0)
    # Empty spreadsheet rows are cells only among rows of their own width.
    block = [line for line in block if any(line.cells) or len(line.cells) == usual <= max(SIZES)]
    unfinished: list[list[_Line]] = []
    for width, group in groupby(block, lambda line: len(line.cells)):
        lines = list(group)
        # Sixteen cells are a small puzzle, unless a symbol shows them to be a large one's row.
        small = all(cell in (*_BLANKS, *"1234") for line in lines for cell in line.cells)
        if width in _SIDE_OF_AREA and (width != 16 or small):
            yield from (_puzzle([line], _SIDE_OF_AREA[width]) for line in lines)
        elif width not in SIZES:
            raise _wrong_width(lines[0], usual)
        elif grids := _split_into_grids(lines, width):
            yield from (_puzzle(rows, width) for rows in grids)
        else:
            unfinished.append(lines)
    for lines in unfinished:
        if len(unfinished) > 1 and len(lines[0].cells) != usual:
            raise _wrong_width(lines[0], usual)
    if unfinished:
        lines = unfinished[0]
        width = len(lines[0].cells)
        if width == 16 and len(lines) < 8:
            for line in lines:
                _puzzle([line], 4)  # More likely a small puzzle with a wrong symbol.
        raise FormatError(
            lines[0].number,
            f"a grid with {width} cells a row needs {width} rows, "
            f"but there are {len(lines)} up to line {lines[-1].number}",
        )


def _without_final_separators(block: list[_Line]) -> list[_Line]:
    """If every row ends in a separator, the empty field after it may be no cell."""
    if block and not any(line.cells[-1] for line in block):
        width = len(block[0].cells)
        if width not in (*SIZES, *_SIDE_OF_AREA) or (
            width in SIZES and len(block) % (width - 1) == 0
        ):
            return [_Line(line.number, line.cells[:-1]) for line in block]
    return block


def _wrong_width(line: _Line, usual: int) -> FormatError:
    known = usual != len(line.cells) and (usual in SIZES or usual in _SIDE_OF_AREA)
    expected = usual if known else "a row or a whole grid, such as 9 or 81"
    return FormatError(line.number, f"found {len(line.cells)} cells, expected {expected}")


def _split_into_grids(rows: list[_Line], size: int) -> list[list[_Line]]:
    """Cut rows into grids. An empty row may lie between two grids, or be a row of blanks."""
    filled = [index for index, row in enumerate(rows) if any(row.cells)]
    if filled and len(filled) % size == 0 and len(rows) % size:
        return [[rows[i] for i in filled[at : at + size]] for at in range(0, len(filled), size)]
    # ways[end] counts the readings of rows[:end], up to two.
    ways, ends_a_grid = [1], [False]
    for end, row in enumerate(rows, 1):
        fits = end >= size and any(any(other.cells) for other in rows[end - size : end])
        as_grid = ways[end - size] if fits else 0
        ways.append(min(2, as_grid + (0 if any(row.cells) else ways[end - 1])))
        ends_a_grid.append(as_grid > 0)
    if ways[-1] > 1:
        raise FormatError(
            next(row.number for row in rows if not any(row.cells)),
            "this empty row could be a gap or a row of blanks; write blanks as '.' or 0",
        )
    grids, end = [], len(rows)
    while ways[-1] and end:
        if ends_a_grid[end]:
            grids.append(rows[end - size : end])
        end -= size if ends_a_grid[end] else 1
    return grids[::-1]


def _puzzle(lines: list[_Line], size: int) -> Sudoku:
    symbols = _alphabet({cell for line in lines for cell in line.cells}, size)
    values = dict.fromkeys((*_BLANKS, "00"), -1)
    values |= {f"{value + 1:02}": value for value in range(size)}
    values |= {symbol: value for value, symbol in enumerate(symbols)}
    for line in lines:
        for position, cell in enumerate(line.cells, 1):
            if cell not in values:
                raise FormatError(
                    line.number,
                    f"cell {position} is {cell[:20]!r}, but a {size}x{size} grid takes "
                    f"{symbols[0]} to {symbols[-1]}, and '.' or 0 for a blank",
                )
    return Sudoku([values[cell] for line in lines for cell in line.cells], symbols)


def _alphabet(used: set[str], size: int) -> str:
    """Large grids are also written in letters alone, or from 0 with another mark for blanks."""
    if size >= 10:
        clues = used.difference(_BLANKS)
        if clues and all(cell.isalpha() for cell in clues):
            return "ABCDEFGHIJKLMNOPQRSTUVWXY"[:size]
        from_zero = "0" + SYMBOLS[: size - 1]
        if "0" in used and len(used - clues) > 1 and clues <= set(from_zero):
            return from_zero
    return SYMBOLS[:size]
