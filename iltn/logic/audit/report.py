"""The result of an audit: how it prints, and its violations as rows."""

from __future__ import annotations

import csv
import html
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .violations import Counterexample, Violations

#: A printed table lists at most this many rules, those with a finding first.
MAX_ROWS = 50
#: How many counterexamples :attr:`RuleReport.worst` has.
WORST = 5
_FIELDS = ("rule", "sample", "where", "truth", "cost")


@dataclass(eq=False)
class RuleReport:
    """What the audit found about one rule. Each tensor has the shape of the batch.

    Attributes:
        holds: Whether it holds exactly.
        truth: Its fuzzy truth.
        violations: How many instances, which are the bindings of its leading ``forall``, break it.
        vacuous: Whether it holds only because its premise or guard never does.
        cost: What the broken instances cost together, or ``None`` if the rule is hard.
        contradicts: Rules that leave it no way to hold where its premise does, whatever the data.
    """

    holds: Tensor
    truth: Tensor
    violations: Tensor
    vacuous: Tensor
    cost: Tensor | None = None
    contradicts: list[str] = field(default_factory=list)
    _broken: Violations | None = field(default=None, repr=False)

    @cached_property
    def worst(self) -> list[Counterexample]:
        """The five least true of the violations, over the whole batch."""
        return [] if self._broken is None else self._broken.worst(WORST)

    @property
    def verdict(self) -> str:
        """``holds``, ``vacuous``, or else ``FAILS`` if it is hard and ``broken`` if it is soft."""
        if not self.holds.all():
            word, failing = "FAILS" if self.cost is None else "broken", int((~self.holds).sum())
            return f"{word} in {failing} of {self.holds.numel()}" if self.holds.dim() else word
        return "vacuous" if self.vacuous.numel() and self.vacuous.all() else "holds"


@dataclass(eq=False, repr=False)
class Report:
    """An exact audit, which prints as a table in a terminal and in a notebook.

    Attributes:
        holds: Whether every hard rule holds, as Booleans ``[*batch]``.
        rules: The findings, by the rule's name.
    """

    holds: Tensor
    rules: dict[str, RuleReport]

    @property
    def ok(self) -> Tensor | bool:
        """Whether every hard rule holds: a ``bool``, or for a batch one Boolean a sample."""
        return self.holds if self.holds.dim() else bool(self.holds)

    @property
    def cost(self) -> Tensor:
        """What all the broken instances of soft rules cost together, ``[*batch]``."""
        costs = (rule.cost for rule in self.rules.values() if rule.cost is not None)
        return sum(costs, torch.zeros_like(self.holds, dtype=torch.float32))

    def __bool__(self) -> bool:
        return bool(self.holds.all())

    def __getitem__(self, name: str) -> RuleReport:
        return self.rules[name]

    def rows(self, *rules: str) -> Iterator[dict[str, Any]]:
        """Every violation of these rules, or of all, made one at a time.

        >>> import iltn
        >>> kb = iltn.parse("tall [soft=2]: forall x: tall(x)")
        >>> list(kb.check(tall=torch.tensor([1.0, 0.25])).rows())
        [{'rule': 'tall', 'sample': None, 'where': 'x=1', 'truth': 0.25, 'cost': 2.0, 'x': 1}]

        ``pandas.DataFrame(report.rows())`` is a table of them. All rows have the same keys: those
        shown, and one for each variable, with ``_`` after a name that is taken. ``sample`` is a
        tuple if the batch has several axes. What does not apply is ``None``, as a hard rule's cost.
        """
        keys = self._keys_of_variables(rules)
        blank = dict.fromkeys([*_FIELDS, *keys.values()])
        for name in rules or self.rules:
            for found in self.rules[name]._broken or ():
                row: dict[str, Any] = blank.copy()
                sample = found.sample[0] if len(found.sample) == 1 else found.sample or None
                row.update(rule=name, sample=sample, where=found.where)
                row.update(truth=found.truth, cost=found.cost)
                for variable, member in found.variables.items():
                    row[keys[variable]] = member
                yield row

    def to_csv(self, path: str | os.PathLike[str], *rules: str) -> None:
        """Write :meth:`rows` to a file, in bounded memory.

        A name that a spreadsheet would run as a formula gets an apostrophe in front.
        """
        header = [*_FIELDS, *self._keys_of_variables(rules).values()]
        # Without the byte order mark, Excel takes the file to be in a local code page.
        with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_inert, header))
            writer.writerows(map(_inert, row.values()) for row in self.rows(*rules))

    def _keys_of_variables(self, rules: tuple[str, ...]) -> dict[str, str]:
        tables = [self.rules[name]._broken for name in rules or self.rules]
        keys = {name: name for table in tables if table for name in table.variables}
        for name in keys.keys() & _FIELDS:
            while keys[name] in (*_FIELDS, *keys):
                keys[name] += "_"
        return keys

    def _tables(self) -> list[list[list[str]]]:
        """The cells of a table of the hard rules, and of one of the soft rules."""
        hard = [name for name, rule in self.rules.items() if rule.cost is None]
        soft = [name for name, rule in self.rules.items() if rule.cost is not None]
        tables = []
        if hard or not soft:
            tables.append(self._table(["rule", "verdict", "truth", "violations", "findings"], hard))
        if soft:
            tables.append(
                self._table(["soft rule", "verdict", "cost", "violations", "findings"], soft)
            )
        return tables

    def _table(self, header: list[str], names: list[str]) -> list[list[str]]:
        if len(names) > MAX_ROWS:
            order = {"vacuous": 1, "holds": 2}
            names = sorted(names, key=lambda name: order.get(self.rules[name].verdict, 0))
        table = [header, *map(self._cells, names[:MAX_ROWS])]
        if len(names) > MAX_ROWS:
            table.append([f"and {len(names) - MAX_ROWS:,} more", "", "", "", ""])
        return table

    def _cells(self, name: str) -> list[str]:
        rule = self.rules[name]
        notes = [
            f"{found} ({found.truth:.2f})"
            if found.cost is None
            else f"{found} (costs {found.cost:g})"
            for found in rule.worst[:3]
        ]
        notes += ["its premise never holds"] if rule.verdict == "vacuous" else []
        if rule.contradicts:
            others = ["itself" if other == name else other for other in rule.contradicts]
            notes.insert(0, f"contradicts {', '.join(others)}")
        total = None if rule.cost is None else float(rule.cost.sum())
        figure = f"{float(rule.truth.mean()):.4f}" if total is None else f"{total:,g}"
        count = f"{int(rule.violations.sum()):,}"
        return [name, rule.verdict, figure, count, "; ".join(map(str.strip, notes))]

    def __repr__(self) -> str:
        return "\n\n".join(map(_as_text, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(map(_as_html, self._tables()))


def _as_text(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(
            f"{c:{side}{w}}" for c, side, w in zip(row, "<<>><", widths, strict=True)
        ).rstrip()
        for row in table
    )


def _as_html(table: list[list[str]]) -> str:
    rows = [
        "".join(f"<{tag} style='text-align:left'>{html.escape(cell)}</{tag}>" for cell in row)
        for number, row in enumerate(table)
        for tag in ["td" if number else "th"]
    ]
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
