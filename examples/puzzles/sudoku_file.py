"""A reader for Sudoku as people keep it: a line a puzzle, or a line a row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from .sudoku_lines import BLANKS, RARE_BLANKS, SIDE_OF_AREA, SIZES, SYMBOLS, Line, blocks
from .sudoku_rows import ambiguous_gap, split_into_grids, without_rules
from .text import FormatError

__all__ = ["SYMBOLS", "NoSudokuError", "Sudoku", "parse_sudoku"]

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXY"
_FITS_4X4 = BLANKS | RARE_BLANKS | set("1234")


class NoSudokuError(ValueError):
    """No line of the text holds cells."""


@dataclass(frozen=True)
class Sudoku:
    """Clues row by row, as indices into ``symbols`` with -1 for a blank."""

    cells: list[int]
    symbols: str

    @property
    def size(self) -> int:
        """The side of the grid."""
        return len(self.symbols)


def parse_sudoku(text: str) -> list[Sudoku]:
    """Read every puzzle, skipping titles, headers, comments, borders and other columns.

    >>> [puzzle.cells[:4] for puzzle in parse_sudoku("Monday\\n1,,,4\\n,,1,\\n,1,,\\n4,,,1")]
    [[0, -1, -1, 3]]
    """
    puzzles = [puzzle for block in blocks(text) for puzzle in _read_block(block)]
    if not puzzles:
        raise NoSudokuError("no Sudoku found; expected a puzzle or a row on each line")
    return puzzles


def _read_block(block: list[Line]) -> Iterator[Sudoku]:
    block = _without_final_separators(block)
    widths = Counter(len(line.cells) for line in block if not line.may_be_a_gap)
    usual = max(widths, key=widths.__getitem__, default=0)
    # Empty spreadsheet rows and lines of dashes are cells only among rows of their own width.
    block = [line for line in block if not line.may_be_a_gap or len(line.cells) == usual]
    unfinished: list[list[Line]] = []
    for width, group in groupby(block, lambda line: len(line.cells)):
        lines = list(group)
        # Sixteen cells are a small puzzle, unless a symbol shows them to be a large one's row.
        small = width == 16 and all(_FITS_4X4.issuperset(line.cells) for line in lines)
        if all(line.may_be_a_gap for line in lines):
            continue
        if width in SIDE_OF_AREA and (width != 16 or small):
            yield from _a_puzzle_a_line(lines, SIDE_OF_AREA[width])
        elif width not in SIZES:
            raise _wrong_width(lines[0], usual)
        elif grids := split_into_grids(lines, width):
            yield from (_puzzle(rows, width) for rows in grids)
        else:
            unfinished.append(without_rules(lines))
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


def _a_puzzle_a_line(lines: list[Line], size: int) -> Iterator[Sudoku]:
    for line in without_rules(lines):
        if not line.may_be_a_gap:
            yield _puzzle([line], size)
        elif any(line.cells):
            raise ambiguous_gap(line)


def _without_final_separators(block: list[Line]) -> list[Line]:
    """If every row ends in a separator, the empty field after it may be no cell."""
    rows = [line for line in block if not (line.may_be_a_gap and line.cells[-1])]
    if rows and not any(line.cells[-1] for line in rows):
        width = len(rows[0].cells)
        if width not in (*SIZES, *SIDE_OF_AREA) or (
            width in SIZES and len(rows) % (width - 1) == 0
        ):
            return [Line(line.number, line.cells[:-1]) for line in rows]
    return block


def _wrong_width(line: Line, usual: int) -> FormatError:
    known = usual != len(line.cells) and (usual in SIZES or usual in SIDE_OF_AREA)
    expected = usual if known else "a row or a whole grid, such as 9 or 81"
    return FormatError(line.number, f"found {len(line.cells)} cells, expected {expected}")


def _puzzle(lines: list[Line], size: int) -> Sudoku:
    cells = [cell for line in lines for cell in line.cells]
    symbols = _alphabet(set(cells), size)
    first = 0 if symbols[0] == "0" else 1
    values = dict.fromkeys((*BLANKS, "00", *_rare_blank(cells, symbols)), -1)
    values |= {f"{value + first:02}": value for value in range(size)}
    values |= {symbol: value for value, symbol in enumerate(symbols)}
    for line in lines:
        for position, cell in enumerate(line.cells, 1):
            if cell not in values:
                blank = "one mark for all blanks" if cell in RARE_BLANKS else "'.' or 0 for a blank"
                raise FormatError(
                    line.number,
                    f"cell {position} is {cell[:20]!r}, but a {size}x{size} grid takes "
                    f"{symbols[0]} to {symbols[-1]}, and {blank}",
                )
    puzzle = Sudoku([values[cell] for cell in cells], symbols)
    if "X" in symbols and cells.count("X") > size and min(puzzle.cells) >= 0:
        raise FormatError(lines[0].number, "X could be a symbol or a blank; write blanks as '.'")
    # A line of 81 digits is hardly ever anything else, but any table may be 4 or 9 wide.
    if len(lines[0].cells) != 81 and "".join(cells).isdigit() and _mostly_repeats(puzzle):
        raise FormatError(
            lines[0].number,
            "this is a table of numbers, not a Sudoku: "
            "half or more of its rows and columns repeat a number",
        )
    return puzzle


def _rare_blank(cells: list[str], symbols: str) -> set[str]:
    """A mark such as ``-`` or ``X``, if the grid has clues and no other mark for its blanks."""
    used = set(cells)
    marks = (used & (BLANKS | RARE_BLANKS)).difference(symbols)
    return marks if len(marks) == 1 < len(used) else set()


def _mostly_repeats(puzzle: Sudoku) -> bool:
    """Whether the clues clash far more than a few slips would make them."""
    size, cells = puzzle.size, puzzle.cells
    rows = [cells[at : at + size] for at in range(0, len(cells), size)]
    groups = [[v for v in group if v >= 0] for group in (*rows, *zip(*rows, strict=True))]
    return sum(len(set(group)) < len(group) for group in groups) >= size


def _alphabet(used: set[str], size: int) -> str:
    """Large grids are also written in letters alone, or from 0 with another mark for blanks."""
    if size >= 10:
        clues = used - BLANKS - RARE_BLANKS
        if clues and all(cell.isalpha() for cell in clues):
            return _LETTERS[:size]
        from_zero = "0" + SYMBOLS[: size - 1]
        below_size = {*from_zero, *map(str, range(size))}
        if "0" in used and len(used - clues) > 1 and clues <= below_size:
            return from_zero
    return SYMBOLS[:size]
