"""Ground rules, merged into the few kernels that a step runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from ..logic import Constraint, Counts
from .circuit import Circuit, Layer, merged
from .groups import Groups, Limits, Rivals
from .layout import Layout


@dataclass
class GroundRule:
    """One rule, in the forms that the kernels take.

    ``limits`` are upper bounds, and ``nested`` formulas that are deeper than clauses: both rule
    values out. ``rivals``, ``clauses`` and ``nested`` send messages. A plug-in does its own work.
    A ``partial`` rule has only those ground instances that answers tried so far could break.
    """

    name: str
    limits: list[Groups] = field(default_factory=list)
    rivals: list[Groups] = field(default_factory=list)
    clauses: list[Groups] = field(default_factory=list)
    nested: list[Layer] = field(default_factory=list)
    supporter: Constraint | None = None
    sender: Constraint | None = None
    partial: bool = False

    @classmethod
    def of_plugin(cls, name: str, plugin: Constraint, layout: Layout) -> GroundRule:
        if not isinstance(plugin, Counts):
            return cls(name, supporter=plugin, sender=plugin)
        negated, atom = np.divmod(plugin.literals, plugin.signature.atoms)
        lengths = plugin.lengths
        lower = Groups(
            np.repeat(np.arange(len(lengths)), lengths),
            2 * (atom + layout.spans[plugin.signature.name][0]) + negated,
            np.full(len(lengths), plugin.at_least),
        )
        rule = cls(name, limits=[lower.negated()] if plugin.at_least else [])
        if plugin.at_most is not None:
            rule.limits.append(lower._replace(bound=np.full(len(lengths), plugin.at_most)))
        if plugin.entangled:
            rule.sender = plugin
        elif plugin.at_most == 1:
            rule.rivals.append(lower)
        elif plugin.is_clauses:
            rule.clauses.append(lower)
        else:
            rule.sender = plugin
        return rule

    @classmethod
    def of_clause(
        cls, name: str, literals: Sequence[tuple[str, int]] | None, layout: Layout
    ) -> GroundRule | None:
        """A clause over open atoms needs no joins, which matters when there are thousands."""
        if not literals or any(predicate not in layout.spans for predicate, _ in literals):
            return None
        distinct = {2 * layout.spans[p][0] + literal for p, literal in literals}
        literal = np.array(sorted(distinct), dtype=np.int64)
        clause = Groups(np.zeros_like(literal), literal, np.ones(1, dtype=np.int64))
        return cls(name, limits=[clause.negated()], clauses=[clause])

    @classmethod
    def of_variables(cls, layout: Layout) -> GroundRule:
        """Each variable of a one-of predicate takes exactly one value."""
        rule = cls("one value each")
        for start, end, values in layout.blocks:
            if values:
                ones = np.ones((end - start) // values, dtype=np.int64)
                variables = Groups(
                    np.arange(end - start) // values, 2 * np.arange(start, end), ones
                )
                rule.limits += [variables, variables.negated()]
        return rule


class Network:
    """The kernels of some ground rules. ``atoms`` counts the open atoms and then the facts."""

    def __init__(self, rules: Sequence[GroundRule], atoms: int, device: torch.device) -> None:
        self.rules, self.atoms = rules, atoms
        self.partial = any(rule.partial for rule in rules)
        self.limits = Limits(
            Groups.merged([g for rule in rules for g in rule.limits]), atoms, device
        )
        nested = [rule.nested for rule in rules if rule.nested]
        self.nested = Circuit(merged(nested), atoms, device) if nested else None
        self.supporters = [rule.supporter for rule in rules if rule.supporter is not None]

        self.kernels: list[Rivals | Circuit] = []
        if rivals := [groups for rule in rules for groups in rule.rivals]:
            self.kernels.append(Rivals(Groups.merged(rivals), atoms, device))
        clauses = [[Layer(g, np.zeros_like(g.bound))] for rule in rules for g in rule.clauses]
        if clauses or nested:
            self.kernels.append(Circuit(merged([*clauses, *nested]), atoms, device))
        self.senders = [rule.sender for rule in rules if rule.sender is not None]
