"""ARFF files with a ``hierarchical`` class attribute, as the Clus system defines them."""

from __future__ import annotations

import csv
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

import torch

from ..puzzles.text import FormatError, numbered_lines, read_text
from .data import Samples

_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(\S.*)""", re.IGNORECASE)


def read_arff(paths: Sequence[Path]) -> list[Samples]:
    """The samples of each file. All must declare the same attributes."""
    first, parts = None, []
    for path in paths:
        lines = [(n, line.strip()) for n, line in numbered_lines(read_text(path))]
        lines = [(n, line) for n, line in lines if not line.startswith("%")]
        start = next((i for i, (_, line) in enumerate(lines) if line.lower() == "@data"), None)
        try:
            if start is None or start + 1 == len(lines):
                raise ValueError("expected an @DATA line with rows after it")
            header = Header(lines[:start])
            if header.declared != (first := first or header).declared:
                raise ValueError(f"its attributes differ from those of {paths[0]}")
            parts.append(header.read(lines[start + 1 :]))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return parts


class Header:
    """What each column holds: a number, one of some values, or labels."""

    def __init__(self, lines: Sequence[tuple[int, str]]) -> None:
        self.declared: list[tuple[str, str, list[str]]] = []
        for number, line in lines:
            if line.lower().startswith("@attribute"):
                self.declared.append(_attribute(number, line))
        classes = [values for _, kind, values in self.declared if kind == "hierarchical"]
        if len(classes) != 1 or len(self.declared) < 2:
            raise ValueError("expected some features, and one attribute of type 'hierarchical'")
        paths = [entry.split("/") for entry in classes[0]]
        # A tree lists each label as its path. Any other graph lists parent/child pairs from "root".
        if all(len(path) == 2 for path in paths) and any(path[0] == "root" for path in paths):
            chains = [[name for name in path if name != "root"] for path in paths]
        else:
            chains = [list(itertools.accumulate(path, "{}/{}".format)) for path in paths]
        self.labels = {name: i for i, name in enumerate(dict.fromkeys(itertools.chain(*chains)))}
        links = dict.fromkeys(link for chain in chains for link in itertools.pairwise(chain))
        self.edges = [(self.labels[child], self.labels[parent]) for parent, child in links]

    def read(self, lines: Sequence[tuple[int, str]]) -> Samples:
        """Rows as features, with NaN where missing, and labels, with all their ancestors."""
        parents: list[list[int]] = [[] for _ in self.labels]
        for child, parent in self.edges:
            parents[child].append(parent)
        features, labels = [], torch.zeros(len(lines), len(self.labels), dtype=torch.bool)
        for row, (number, line) in enumerate(lines):
            try:
                values, found = self._row(line)
            except (ValueError, csv.Error) as error:
                raise FormatError(number, str(error)) from None
            closed: set[int] = set()
            while found:
                closed |= found
                found = {parent for label in found for parent in parents[label]} - closed
            features.append(values)
            labels[row, list(closed)] = True
        return Samples(torch.tensor(features), labels, self.edges)

    def _row(self, line: str) -> tuple[list[float], set[int]]:
        cells = self._sparse_cells(line) if line.startswith("{") else _cells(line)
        if len(cells) != len(self.declared):
            raise ValueError(
                f"expected {len(self.declared)} values between commas, got {len(cells)}"
            )
        features, labels = [], set()
        for cell, (name, kind, values) in zip(cells, self.declared, strict=True):
            if kind == "numeric":
                features.append(math.nan if cell == "?" else _number(name, cell))
            elif kind == "nominal":
                if cell != "?" and cell not in values:
                    raise ValueError(f"{cell!r} is no declared value of {name}")
                features += [float(cell == value) for value in values]
            else:
                for label in map(str.strip, cell.split("@")):
                    if label in self.labels:
                        labels.add(self.labels[label])
                    elif label != "root":
                        raise ValueError(f"{label!r} is no label of the hierarchy")
        return features, labels

    def _sparse_cells(self, line: str) -> list[str]:
        cells = [values[0] if kind == "nominal" else "0" for _, kind, values in self.declared]
        for entry in _cells(line.strip("{}")):
            column, *value = entry.split(maxsplit=1) or [""]
            if not value or not column.isdecimal() or int(column) >= len(cells):
                raise ValueError(f"expected a column below {len(cells)} and a value, got {entry!r}")
            cells[int(column)] = value[0].strip("'\"")
        return cells


def _attribute(number: int, line: str) -> tuple[str, str, list[str]]:
    if not (match := _ATTRIBUTE.fullmatch(line)):
        raise FormatError(number, "an attribute needs a name and a type")
    name, rest = match[1].strip("'\""), match[2]
    kind, *listed = rest.split(maxsplit=1)
    if rest.startswith("{"):
        return name, "nominal", _cells(rest.strip("{}"))
    if kind.lower() in ("numeric", "real", "integer"):
        return name, "numeric", []
    if kind.lower() == "hierarchical" and listed:
        return name, "hierarchical", [entry.strip() for entry in listed[0].split(",")]
    raise FormatError(number, f"{name} must be numeric, nominal or hierarchical, got {rest!r:.40}")


def _cells(text: str) -> list[str]:
    quote = "'" if "'" in text and '"' not in text else '"'
    cells = next(csv.reader([text], quotechar=quote, skipinitialspace=True)) or [""]
    return [cell.strip() for cell in cells]


def _number(name: str, cell: str) -> float:
    try:
        if not math.isinf(value := float(cell)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{name} must be a finite number, or ? if missing, got {cell!r:.40}")
