"""A knowledge base that remembers the evidence for each of its rules."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..logic import Constraint, Domain, Formula, KnowledgeBase, Predicate


class Finding(NamedTuple):
    """A rule that held in ``support`` of the ``cases`` to which it applied."""

    rule: Formula | Constraint
    support: int
    cases: int
    #: The rule in one line, where its own text is longer.
    gist: str = ""
    #: What a broken instance costs, if the rule is soft.
    cost: float | None = None


class LearnedRules(KnowledgeBase):
    """A knowledge base with the evidence for each rule. ``str`` gives rule text, as for any other.

    >>> import torch, iltn
    >>> pairs = torch.tensor([[0, 1], [1, 0]]).repeat(20, 1)
    >>> print(iltn.learn.constraints(pairs, values=2).summary())
    rule    support  confidence
    group1       40       1.000  all different: 0 1

    Attributes:
        support: For each rule's name, in how many cases it applied and held.
        confidence: Its support, as a share of the cases in which it applied.
    """

    def __init__(
        self, findings: Mapping[str, Finding], declarations: Iterable[Domain | Predicate]
    ) -> None:
        rules = {name: found.rule for name, found in findings.items()}
        costs = {name: found.cost for name, found in findings.items() if found.cost is not None}
        super().__init__(rules, costs=costs, declarations=declarations)
        self.support = {name: found.support for name, found in findings.items()}
        self.confidence = {name: found.support / found.cases for name, found in findings.items()}
        self._gists = {name: found.gist for name, found in findings.items()}

    def summary(self) -> str:
        """A table with one line for each rule: its name, support and confidence, and the rule."""
        width = max(map(len, ["rule", *self.rules]))
        lines = [
            f"{name:{width}}{self.support[name]:9}{self.confidence[name]:12.3f}  "
            f"{self._gists[name] or rule}"
            for name, rule in self.rules.items()
        ]
        return "\n".join([f"{'rule':{width}}  support  confidence", *lines])
