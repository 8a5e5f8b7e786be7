"""A user's own data for a task: a table of numbers whose last column is the target."""

from __future__ import annotations

import csv
from pathlib import Path

import torch

from ..puzzles.text import FormatError, numbered_lines, read_text
from .tasks import Table

LEAST_ROWS = 8
MOST_CLASSES = {
    "binary": 2,
    "multi_class": 1000,
    "multi_label": 10,
    "addition": 10,
    "clustering": 100,
}


def read_table(path: Path, task: str) -> Table:
    """Features ``[N, columns]`` and targets ``[N]``. Titles and a header are skipped."""
    lines = [entry for entry in numbered_lines(read_text(path)) if entry[1].strip(",;\t ")]
    separator = next((mark for mark in ";\t," if lines and mark in lines[-1][1]), " ")
    rows: list[list[float]] = []
    for number, line in lines:
        # Where semicolons part the columns, a comma is the decimal mark.
        text = (line.replace(",", ".") if separator == ";" else line).strip().rstrip(separator)
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        values = [value for cell in cells if (value := _number(cell)) is not None]
        if not rows and (len(cells) < 2 or not values):
            continue
        if len(values) < len(cells) or not torch.tensor(values).isfinite().all():
            raise FormatError(number, f"expected finite numbers such as 1.5, got {line!r:.60}")
        if rows and len(values) != len(rows[0]):
            raise FormatError(number, f"expected {len(rows[0])} columns, got {len(values)}")
        rows.append(values)
    if len(rows) < LEAST_ROWS:
        raise ValueError(f"expected at least {LEAST_ROWS} rows of features and a target")
    table = torch.tensor(rows)
    features, targets = table[:, :-1], table[:, -1]
    if task in MOST_CLASSES and not torch.isin(targets, torch.arange(MOST_CLASSES[task])).all():
        raise ValueError(f"the last column must hold classes from 0 to {MOST_CLASSES[task] - 1}")
    if len(targets.unique()) < 2:
        raise ValueError("the last column has one value throughout, so there is nothing to learn")
    return features, targets


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
