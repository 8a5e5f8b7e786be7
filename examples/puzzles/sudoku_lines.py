"""The first half of reading Sudoku: tell cells from titles, comments, borders and other columns."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .text import FormatError, numbered_lines

SYMBOLS = "123456789ABCDEFGHIJKLMNOP"
# The sides that split into boxes.
SIZES = (4, 6, 8, 9, 10, 12, 14, 15, 16, 18, 20, 21, 22, 24, 25)
SIDE_OF_AREA = {size * size: size for size in SIZES}

BLANKS = frozenset(("", ".", "0", "_", "·"))
# Among other blanks one of these is more likely a slip, so it counts only where it is alone.
RARE_BLANKS = frozenset("-–—−*?X•□")

_MARKS = frozenset("0123456789") | BLANKS | RARE_BLANKS
_RULE_MARKS = frozenset("-–—−*_")
_BARS = re.compile(r"[|!│┃║]")
_BORDER = re.compile(r"[-=─━═]{2}|-\+|\+-")
_NOT_A_BORDER = re.compile(r"[0-9A-Za-z]")
_RULE = re.compile(r"([-–—−*_=])\1{2,}")
_DATE = r"(19|20)\d\d[-/.]\d\d[-/.]\d\d|\d\d?[-/]\d\d?[-/](19|20)\d\d|\d\d\.\d\d\.(19|20)\d\d"
_DATE_OR_SIZE = re.compile(rf"(^|[\s,;(])({_DATE}|(?P<side>\d\d?) ?X ?(?P=side))($|[\s,;)])")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_EXPONENT = re.compile(r"(?<![\w.])\d(\.\d+)?E\+0[01]\b")
# A spreadsheet's error, such as #N/A or #DIV/0!, is a wrong cell and not a comment.
_CELL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_COMMENT = re.compile(rf"(^|\s)(?!{_CELL_ERROR.pattern} *[,;\t])(#|//).*|^\s*%.*")
_SECTION = re.compile(r"\s*\[ *([a-z][a-z ]{2,30}?) ?\d* ?\]\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Line:
    """A line's number in the file, and its cells in upper case."""

    number: int
    cells: list[str]

    @property
    def may_be_a_gap(self) -> bool:
        """Whether it is only empty cells or dashes, as both a gap and a row of blanks can be."""
        marks = set(self.cells) - {""}
        return len(marks) <= 1 and marks <= _RULE_MARKS


def blocks(text: str) -> Iterator[list[Line]]:
    """The runs of lines with cells that lie between titles."""
    block: list[Line] = []
    lines = _without_progress(numbered_lines(text))
    if lines and lines[0][1].strip() == str(len(lines) - 1):  # A count of the puzzles below.
        del lines[0]
    for number, line in lines:
        line = re.sub(r"[\"'\[\]]", "", _COMMENT.sub("", re.sub(r"\],", "]", line))).upper()
        if not line.strip():
            continue
        line = _EXPONENT.sub(lambda match: f"{float(match[0]):g}", line)  # As NumPy saves it.
        column = _grid_in_a_column(line, number)
        found = Line(number, column or _cells(line))
        if found.cells and found.may_be_a_gap:
            block.append(found)
        elif _BORDER.search(line) and not _NOT_A_BORDER.search(line):
            continue
        elif column or (_is_data(found.cells) and not _is_heading(line, found.cells)):
            block.append(found)
        elif found.cells:
            yield block
            block = []
    yield block


def _without_progress(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Drop the sections in which a saved game keeps the player's moves and notes."""
    names = {n: match[1].lower() for n, line in lines if (match := _SECTION.fullmatch(line))}
    # Unless there is a [Puzzle] section, a word in brackets may be a title, as in [Easy].
    others = set(names.values()) - {"puzzle"}
    skipped = others if "puzzle" in names.values() else {"state", "pencilmarks", "solution"}
    kept, section = [], ""
    for number, line in lines:
        section = names.get(number, section)
        if section not in skipped:
            kept.append((number, line))
    return kept


def _grid_in_a_column(line: str, number: int) -> list[str]:
    """The puzzle among columns such as an identifier, a solution and a rating."""
    fields = [field for field in re.split(r"[\s,;:|]+", line) if len(field) >= 15]
    fields = [field for field in fields if _is_data(list(field)) and not _RULE.fullmatch(field)]
    # A field much shorter than another is an identifier, whatever dashes and zeros it holds.
    shortest = max(max(SIZES), max(map(len, fields), default=0) // 2)
    grids = [field for field in fields if len(field) > shortest]
    if not grids:
        return list(max(fields, key=_count_blanks)) if 0 < len(fields) <= 2 else []
    puzzle = max(grids, key=_count_blanks)
    if sum(len(grid) == len(puzzle) and _count_blanks(grid) > 0 for grid in grids) > 1:
        raise FormatError(number, "two columns hold a grid with blanks; keep one puzzle a line")
    return list(puzzle.replace("/", ""))


def _count_blanks(field: str) -> int:
    if field.isalpha() and "W" in field:  # An alphabet that reaches W has X as a symbol.
        return 0
    return sum(field.count(mark) for mark in BLANKS | RARE_BLANKS if mark)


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
        # Beside numbers of two digits, blanks are often doubled to keep the columns straight.
        return [word[0] if word in ("..", "--", "__", "**", "XX") else word for word in words]
    if len(words) >= min(SIZES) and all(re.fullmatch(r"\d\d?\.0", word) for word in words):
        return [word.removesuffix(".0") for word in words]
    if _uneven(words) and all(map(_NUMBER.fullmatch, words)):
        return words  # Joined, the numbers "1 -2 0" would pass for four cells.
    return list("".join(words))


def _uneven(words: list[str]) -> bool:
    """Whether their lengths differ, as those of a row's boxes never do."""
    return len(set(map(len, words))) > 1


def _is_heading(line: str, cells: list[str]) -> bool:
    """Whether it is a title that is mostly digits and dashes: a date, 16x16 or ``--- 1 ---``."""
    if len(cells) <= 2 * max(SIZES) and _DATE_OR_SIZE.search(line):
        return True
    words = _BARS.sub(" ", line).split()
    ends = (words[0], words[-1])
    framed = len(words) == 3 and ends in (("--", "--"), ("**", "**"))
    return _uneven(words) and (framed or any(map(_RULE.fullmatch, ends)))


def _is_data(cells: list[str]) -> bool:
    """Whether these are meant as cells, even if some are wrong, and not as words."""
    if len(cells) < min(SIZES):
        return False
    filled = [cell for cell in cells if cell]
    strange = [cell for cell in filled if cell not in _MARKS and not set(cell) <= _MARKS]
    marks = len(filled) - len(strange)
    if marks >= 0.75 * len(filled) or (len(cells) > 2 * max(SIZES) and marks >= len(cells) / 3):
        return True
    if marks == len(filled) - 1 > 1 and len(filled) < len(cells):  # One slip in a sparse row.
        return True
    if any(map(_CELL_ERROR.fullmatch, strange)):
        return True
    # Digits and one unknown mark. Skipping it as a title would lose a puzzle without a word.
    if len(set(strange)) == 1 < len(strange) and any(cell.isdigit() for cell in filled):
        return True
    if len(cells) in SIDE_OF_AREA and len(cells) > 80 and all(len(cell) == 1 for cell in cells):
        return len(set(cells)) <= SIDE_OF_AREA[len(cells)] + 1
    if not cells[-1] and len(cells) not in SIZES:  # The row ends in a separator.
        cells = cells[:-1]
    if len(cells) not in SIZES or len(cells) < 10:
        return False
    # Rows of large grids are mostly letters, but unlike words they have blanks or repeat none.
    legal = _MARKS | set((SYMBOLS + "QRSTUVWXY")[: len(cells) + 9])
    clues = [cell for cell in cells if cell not in BLANKS | RARE_BLANKS]
    distinct = len(set(clues)) == len(clues)
    return set(filled) <= legal and (distinct or len(cells) - len(clues) > 1)
