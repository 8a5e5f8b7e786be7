"""The result of an audit, and how it prints."""

from __future__ import annotations

import html
from dataclasses import dataclass, field

from torch import Tensor

#: A printed report lists at most this many rules, those with a finding first.
MAX_ROWS = 50


@dataclass(frozen=True)
class Counterexample:
    """One grounding that breaks a rule.

    Attributes:
        where: As text, such as ``x=ann, y=bob``.
        variables: Each variable's member, by name if it has one and otherwise by position.
        sample: Its place in the batch.
        truth: Its fuzzy truth.
    """

    where: str
    variables: dict[str, int | str]
    sample: tuple[int, ...]
    truth: float

    def __str__(self) -> str:
        sample = f"sample {', '.join(map(str, self.sample))}" if self.sample else ""
        return ": ".join(part for part in (sample, self.where) if part)


@dataclass(eq=False)
class RuleReport:
    """What the audit found about one rule. Each tensor has the shape of the batch.

    Attributes:
        holds: Whether it holds exactly.
        truth: Its fuzzy truth.
        violations: How many groundings of its leading ``forall`` break it.
        vacuous: Whether it holds only because its premise or guard never does.
        worst: The least true of the violations, over the whole batch.
        contradicts: Rules that leave it no way to hold where its premise does, whatever the data.
    """

    holds: Tensor
    truth: Tensor
    violations: Tensor
    vacuous: Tensor
    worst: list[Counterexample] = field(default_factory=list)
    contradicts: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        """``holds``, ``FAILS`` or ``vacuous``."""
        if not self.holds.all():
            failing = int((~self.holds).sum())
            return f"FAILS in {failing} of {self.holds.numel()}" if self.holds.dim() else "FAILS"
        return "vacuous" if self.vacuous.numel() and self.vacuous.all() else "holds"


@dataclass(eq=False, repr=False)
class Report:
    """An exact audit, which prints as a table in a terminal and in a notebook.

    Attributes:
        holds: Whether every rule holds, as Booleans ``[*batch]``.
        rules: The findings, by the rule's name.
    """

    holds: Tensor
    rules: dict[str, RuleReport]

    @property
    def ok(self) -> Tensor | bool:
        """Whether every rule holds: a ``bool``, or for a batch one Boolean a sample."""
        return self.holds if self.holds.dim() else bool(self.holds)

    def __bool__(self) -> bool:
        return bool(self.holds.all())

    def __getitem__(self, name: str) -> RuleReport:
        return self.rules[name]

    def _table(self) -> list[list[str]]:
        names = list(self.rules)
        if len(names) > MAX_ROWS:
            order = {"F": 0, "v": 1, "h": 2}
            names.sort(key=lambda name: order[self.rules[name].verdict[0]])
        table = [["rule", "verdict", "truth", "violations", "findings"]]
        for name in names[:MAX_ROWS]:
            rule = self.rules[name]
            notes = [f"{example} ({example.truth:.2f})".strip() for example in rule.worst[:3]]
            notes += ["its premise never holds"] if rule.verdict == "vacuous" else []
            if rule.contradicts:
                others = ["itself" if other == name else other for other in rule.contradicts]
                notes.insert(0, f"contradicts {', '.join(others)}")
            numbers = f"{float(rule.truth.mean()):.4f}", f"{int(rule.violations.sum()):,}"
            table.append([name, rule.verdict, *numbers, "; ".join(notes)])
        if len(names) > MAX_ROWS:
            table.append([f"and {len(names) - MAX_ROWS:,} more", "", "", "", ""])
        return table

    def __repr__(self) -> str:
        table = self._table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join(
                f"{c:{side}{w}}" for c, side, w in zip(row, "<<>><", widths, strict=True)
            ).rstrip()
            for row in table
        )

    def _repr_html_(self) -> str:
        rows = [
            "".join(f"<{tag} style='text-align:left'>{html.escape(cell)}</{tag}>" for cell in row)
            for number, row in enumerate(self._table())
            for tag in ["td" if number else "th"]
        ]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
