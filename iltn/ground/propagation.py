"""Unit propagation on a ground program: its counts, its gates and its factors."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from ..logic.algebra.scalars import one_minus
from ..logic.constraints.cardinality import Cardinality, PartialAssignment
from ..logic.constraints.constraint import Instance
from ..logic.constraints.incidence import Incidence
from ..logic.constraints.literals import Literals
from .atoms import Atoms
from .program import ONE_VALUE_EACH, CountTable, Program, one_value_each

Instances = Mapping[str, Instance]


class Propagator:
    """Adds to a partial assignment, in place, what the hard rules imply.

    After the program's atoms, an assignment has one for each soft row, true if that row holds.
    """

    def __init__(self, program: Program, device: torch.device) -> None:
        self._program, self._device = program, device
        soft = [table for table in program.tables if table.cost is not None]
        self.size = program.size + sum(map(len, soft))
        #: The place among the costs of each soft row.
        self.soft = torch.from_numpy(
            np.concatenate([np.empty(0, np.int64), *[np.asarray(table.cost) for table in soft]])
        ).to(device)
        levels = [(tables[0].output or 0, tables) for tables in program.levels]
        levels += [(program.size, soft)] * bool(soft)
        self._levels = [_Gates(tables, first, self.size, device) for first, tables in levels]
        self._factors = program.factors
        self.counts = self._counts([*program.tables, *one_value_each(program.atoms)])
        #: Whether :attr:`counts` is all that there is to propagate.
        self.only_counts = not (self._levels or self._factors)

    def by_rule(self) -> Iterator[tuple[str, Propagator]]:
        """A propagator for each hard rule on its own."""
        tables = {ONE_VALUE_EACH: one_value_each(self._program.atoms)}
        for table in self._program.tables:
            tables.setdefault(table.rule, []).append(table)
        for name in {**tables, **self._factors}:
            part = copy.copy(self)
            part.counts = self._counts(tables.get(name, ()))
            part._factors = {name: self._factors[name]} if name in self._factors else {}
            yield name, part

    def start(self, logits: Tensor, truths: Tensor) -> PartialAssignment:
        """What infinite ``logits [atoms, B]`` and certain given ``truths [given, B]`` decide."""
        # Arithmetic, where a comparison would go through slow Boolean kernels.
        logits, most = logits.detach(), torch.finfo(logits.dtype).max
        signs = (logits - logits.clamp(-most, most)).sign_().float()
        if self.size > len(signs):
            gates = signs.new_zeros(self.size - len(signs) - len(truths), signs.shape[1])
            signs = torch.cat([signs, (truths >= 1).float() - (truths <= 0).float(), gates])
        return PartialAssignment(torch.stack([signs, -signs]).relu_())

    def propagate(self, assignment: PartialAssignment, instances: Instances) -> None:
        """One pass over all rules."""
        self.evaluate_gates(assignment)
        self.counts.propagate(assignment)
        self._down(assignment, instances)

    def propagate_fully(self, assignment: PartialAssignment, instances: Instances) -> None:
        """Passes until nothing moves."""
        known = -1
        while known < (known := int(assignment.table.count_nonzero())):
            self.propagate(assignment, instances)

    def propagate_beyond_counts(self, assignment: PartialAssignment, instances: Instances) -> None:
        """One pass over the gates and the factors, which cost more than the counts."""
        self.evaluate_gates(assignment)
        self._down(assignment, instances)

    def evaluate_gates(self, assignment: PartialAssignment) -> None:
        """Decide each gate that its inputs decide."""
        for gates in self._levels:
            gates.up(assignment)

    def conflicts(self, assignment: PartialAssignment) -> Tensor:
        """``[B]``: positive where an assignment that has been propagated breaks a rule."""
        return self.counts.excess(assignment).sum(0) + (assignment.true * assignment.false).sum(0)

    def blame(self, assignment: PartialAssignment, instances: Instances) -> tuple[Tensor, Tensor]:
        """Complete an assignment of all open atoms. Gives how often it breaks a rule ``[B]``, and
        ``[atoms, B]`` positive for the atoms that have a part in that."""
        self.evaluate_gates(assignment)
        excess, after = self.counts.excess(assignment), assignment
        blame = self.counts.count.T(excess).view_as(assignment.table).sum(0)
        if self.only_counts:
            return excess.sum(0), blame
        if self._factors:
            self._propagate_factors(after := assignment.clone(), instances)
        clashes = after.true * after.false
        blame += clashes
        for gates in reversed(self._levels):
            blame += gates.to_inputs(blame)
        return excess.sum(0) + clashes.sum(0), blame

    def _down(self, assignment: PartialAssignment, instances: Instances) -> None:
        for gates in reversed(self._levels):
            gates.down(assignment)
        self._propagate_factors(assignment, instances)

    def _propagate_factors(self, assignment: PartialAssignment, instances: Instances) -> None:
        view = self._program.atoms.view
        for name, factor in self._factors.items():
            true, false = view(assignment.table, factor.signature).unbind()
            may_hold, may_fail = factor.support(false == 0, true == 0, instances[name])
            false.add_(~may_hold).sign_()
            true.add_(~may_fail).sign_()

    def _counts(self, tables: Iterable[CountTable]) -> Cardinality:
        rows = [(t.literals, t.at_least, t.at_most) for t in tables if t.is_hard]
        limits: list[tuple[Literals, int]] = []
        for literals, at_least, at_most in rows:
            limits += [(literals ^ 1, literals.shape[1] - at_least)] if at_least else []
            limits += [] if at_most is None else [(literals, at_most)]
        return Cardinality.of_tables(limits, self.size, self._device)


class _Gates:
    """One level of gates, whose outputs are consecutive atoms from ``first`` on."""

    def __init__(
        self, tables: Sequence[CountTable], first: int, atoms: int, device: torch.device
    ) -> None:
        literals = np.concatenate([table.literals.ravel() for table in tables])
        bounds = [(t.literals.shape[1], t.at_least, t.at_most) for t in tables]
        each = np.array([(n, low, n if high is None else high) for n, low, high in bounds])
        widths, low, high = each.repeat([len(table) for table in tables], 0).T
        rows = PartialAssignment.rows_of(np.concatenate([literals, literals ^ 1]), atoms)
        self._count = Incidence(rows, np.tile(widths, 2), 2 * atoms, device)
        self._back = self._count.T
        self._outputs = slice(first, first + len(widths))
        # How many inputs must be true, and how many false, for a gate to hold; and how many may.
        self._least, self._most = (
            torch.from_numpy(np.stack(pair).astype(np.float32)).to(device)[..., None]
            for pair in [(low, widths - high), (high, widths - low)]
        )

    def up(self, assignment: PartialAssignment) -> None:
        counts = self._count(assignment.literals).unflatten(0, (2, -1))
        assignment.true[self._outputs].add_((counts >= self._least).all(0)).sign_()
        assignment.false[self._outputs].add_((counts > self._most).any(0)).sign_()

    def down(self, assignment: PartialAssignment) -> None:
        """Where one more true input would contradict a gate's output, the open ones are false, and
        the other way round."""
        counts = self._count(assignment.literals).unflatten(0, (2, -1))
        would_hold = (counts + 1 >= self._least) & (counts >= self._least).flip(0)
        barred = (counts >= self._most) * assignment.true[self._outputs]
        barred = barred + would_hold * assignment.false[self._outputs]
        forced = self._back(barred.flip(0).flatten(0, 1)).view_as(assignment.table)
        is_open = one_minus(assignment.true + assignment.false).relu_()
        assignment.table.add_(forced.sign_().mul_(is_open))

    def to_inputs(self, numbers: Tensor) -> Tensor:
        """``[atoms, B]``: for each atom, the sum of ``numbers`` over the gates that read it."""
        return self._back(numbers[self._outputs].repeat(2, 1))[: len(numbers)]


def restricted(atoms: Atoms, logits: Tensor, assignment: PartialAssignment) -> Tensor:
    """Make the logits of decided atoms infinite, unless that leaves a variable no value."""

    # Dividing by zero gives the infinities, several times faster than a masked fill.
    def one_of(block: Tensor, true: Tensor, false: Tensor) -> Tensor:
        false = torch.maximum(false, true.amax(1, keepdim=True) - true)
        false = false - false.amin(1, keepdim=True)
        return block.addcdiv(false, one_minus(false), value=-1)

    def independent(block: Tensor, true: Tensor, false: Tensor) -> Tensor:
        sign = true - false
        return block.addcdiv(sign, one_minus(sign.abs()))

    return atoms.map(one_of, independent, logits, assignment.true, assignment.false)
