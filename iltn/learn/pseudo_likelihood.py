"""The likelihood of each variable given all the others, from the ground program.

A *move* gives one variable of one world another value. Moves are the columns of sparse matrices,
so the work is that of the ground constraints in which each variable occurs.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..ground.grounder import Grounded, Grounder, Options
from ..ground.program import CountTable, Program
from ..logic import KnowledgeBase
from ..logic.constraints.literals import Indices
from .chance import Flags, Floats, Integers
from .progress import progress_bar
from .worlds import Worlds, impossible

#: A matrix of ``scipy.sparse``.
Sparse = Any

#: About how many ground literals, over all their worlds, are worked on at once.
BLOCK = 1 << 21


class Moves(NamedTuple):
    """Moves that break no hard rule. Those of one variable of one world are neighbours."""

    #: ``[moves, costs]``: how many more instances break, among the rules with each learned cost.
    broken: Sparse
    #: ``[moves]``: what the logits and the other costs add to the world's score.
    gain: Floats
    #: ``[moves]``: whether it is its variable's first.
    first: Flags


class PseudoLikelihood:
    """Minus the log of the pseudo-likelihood, up to a constant, as a function of the costs.

    ``places`` gives, for each rule with a learned cost, that cost's place in the argument.
    """

    def __init__(
        self, kb: KnowledgeBase, parts: Sequence[Worlds], places: Mapping[str, int], progress: bool
    ) -> None:
        from scipy.sparse import vstack

        grounder, found = Grounder(kb), []
        reached = np.zeros(max(places.values()) + 1, dtype=bool)
        with progress_bar("reading worlds", None, progress) as bar:
            for part in parts:
                for moves, touched, count in _Neighbours(grounder, part, places).blocks():
                    found.append(moves)
                    reached |= touched
                    bar.update(count)
        self._broken = vstack([moves.broken for moves in found], format="csr")
        self._gain = np.concatenate([moves.gain for moves in found])
        first = np.concatenate([moves.first for moves in found])
        self._starts, self._variable = np.flatnonzero(first), first.cumsum() - 1
        #: A guess at the second derivative in each cost.
        self.curvature: Floats = self._broken.power(2).sum(0) / 4
        hidden = reached & (self.curvature == 0)
        if names := [name for name, place in places.items() if hidden[place]]:
            message = (
                f"pseudo-likelihood cannot learn the cost of {', '.join(names[:5])}: changing one "
                "variable so as to break or mend it always breaks a hard rule"
            )
            if not self.curvature.any():
                raise ValueError(f"{message}; make the hard rules soft, or use smaller worlds")
            warnings.warn(f"{message}, so it stays as it was", stacklevel=3)

    def __call__(self, costs: Floats) -> tuple[float, Floats]:
        gains = self._gain - self._broken @ costs
        # Each variable's choices are its moves, and staying as it is, which gains 0.
        peaks = np.maximum(np.maximum.reduceat(gains, self._starts), 0)
        odds = np.exp(gains - peaks[self._variable])
        totals = np.add.reduceat(odds, self._starts) + np.exp(-peaks)
        return (np.log(totals) + peaks).sum(), -(odds / totals[self._variable]) @ self._broken


class _Rows:
    """Some tables of a program as one matrix, which counts each row's true literals."""

    def __init__(self, tables: Sequence[CountTable], atoms: int) -> None:
        from scipy.sparse import csr_array

        self.tables = tables
        widths = self.each([table.literals.shape[1] for table in tables])
        literals = np.concatenate([np.empty(0, np.int64), *(t.literals.ravel() for t in tables)])
        row, negated = np.repeat(np.arange(len(widths)), widths), literals & 1
        self.signs = csr_array((1 - 2 * negated, (row, literals >> 1)), (len(widths), atoms))
        # A negated literal counts 1 minus its atom, and those ones move into the bounds.
        ones = np.bincount(row[negated == 1], minlength=len(widths))
        self.low = self.each([table.at_least for table in tables]) - ones
        self.high = self.each([len(literals) if t.at_most is None else t.at_most for t in tables])
        self.high -= ones

    def each(self, values: Sequence[int]) -> Integers:
        """For each row, its table's value."""
        return np.repeat(np.array(values, np.int64), [len(table) for table in self.tables])

    def evaluate(self, truths: Indices, changes: Sparse, world: Integers) -> tuple[Flags, Sparse]:
        """Which rows hold in each world, and 1 or -1 where a move mends or breaks one.

        ``truths`` is ``[atoms, worlds]``, ``changes`` ``[atoms, moves]`` and ``world`` ``[moves]``.
        """
        counts = self.signs @ truths
        holds = (self.low[:, None] <= counts) & (counts <= self.high[:, None])
        effects = (self.signs @ changes).tocoo()
        before = effects.row, world[effects.col]
        after = counts[before] + effects.data
        now = (self.low[effects.row] <= after) & (after <= self.high[effects.row])
        effects.data = now.astype(np.int64) - holds[before]
        effects.eliminate_zeros()
        return holds, effects


class _Neighbours:
    """What each move does, in worlds of one size."""

    def __init__(self, grounder: Grounder, part: Worlds, places: Mapping[str, int]) -> None:
        self._kb, self._part, self._costs = grounder.kb, part, max(places.values()) + 1
        # Both batches get all the batch axes of both.
        pairs = {
            n: torch.broadcast_tensors(t.float(), part.logits[n]) for n, t in part.truths.items()
        }
        truths = grounder.batch({name: pair[0] for name, pair in pairs.items()}, part.given)
        batch = grounder.batch({name: pair[1] for name, pair in pairs.items()}, part.given)
        batch.refuse_nan()
        with torch.no_grad():
            logits, options = batch.logits(), Options(crisp=True, decompose=True)
            self._grounded: Grounded = grounder.ground(batch.atoms, batch.given, logits, options)
        self._logits = logits.cpu().numpy()
        self._truths = torch.cat([truths.logits(), self._grounded.truths]).bool().cpu().numpy()
        self._program = program = _with_rows_only(self._grounded.program)
        by_level = itertools.groupby(program.gates, lambda table: table.level)
        self._levels = [_Rows([*tables], program.size) for _, tables in by_level]
        self._rules = rules = _Rows([t for t in program.tables if t.output is None], program.size)
        #: For each row, its place among all costs, and among the learned ones; or else -1.
        costs = (np.full(len(t), -1) if t.cost is None else t.cost for t in rules.tables)
        self._cost = np.concatenate([np.empty(0, np.int64), *costs])
        self._learned = rules.each([places.get(table.rule, -1) for table in rules.tables])

    def blocks(self) -> Iterator[tuple[Moves, Flags, int]]:
        """Moves; which costs any move touches, even a forbidden one; and how many worlds."""
        work = self._program.size + sum(table.literals.size for table in self._program.tables)
        size, worlds = max(BLOCK // work, 1), self._truths.shape[1]
        for start in range(0, worlds, size):
            yield *self._block(slice(start, start + size)), min(size, worlds - start)

    def _block(self, worlds: slice) -> tuple[Moves, Flags]:
        from scipy.sparse import csr_array

        logits = self._logits[:, worlds]
        truths = np.zeros((self._program.size, logits.shape[1]), np.int8)
        truths[: len(self._truths)] = self._truths[:, worlds]
        changes, world, variable, invalid = self._moves(truths, worlds)
        moved = changes.tocoo()
        gain = np.bincount(moved.col, moved.data * logits[moved.row, world[moved.col]], len(world))
        for level in self._levels:
            holds, effects = level.evaluate(truths, changes, world)
            outputs = level.each([t.output or 0 for t in level.tables])
            outputs += np.concatenate([np.arange(len(table)) for table in level.tables])
            truths[outputs] = holds
            changes += csr_array((effects.data, (outputs[effects.row], effects.col)), changes.shape)
        holds, effects = self._rules.evaluate(truths, changes, world)
        invalid |= ~holds[self._cost < 0].all(0)
        invalid[world[~(gain < np.inf)]] = True
        if invalid.any():
            raise impossible(self._kb, self._part, worlds.start + int(invalid.argmax()))

        move, cost, learned = effects.col, self._cost[effects.row], self._learned[effects.row]
        fixed, chosen = (cost >= 0) & (learned < 0), learned >= 0
        costs = self._grounded.costs[:, worlds].cpu().numpy()[cost[fixed], world[move[fixed]]]
        gain = gain + np.bincount(move[fixed], effects.data[fixed] * costs, len(world))
        gain[move[cost < 0]] = -np.inf
        entries = -effects.data[chosen].astype(np.float64), (move[chosen], learned[chosen])
        broken = csr_array(entries, (len(world), self._costs))
        # A variable that touches no learned cost adds only a constant.
        allowed = gain > -np.inf
        kept = allowed & np.isin(variable, variable[allowed & (np.diff(broken.indptr) > 0)])
        first = np.diff(variable[kept], prepend=-1) != 0
        return Moves(broken[kept], gain[kept], first), abs(broken).sum(0) > 0

    def _moves(self, truths: Indices, worlds: slice) -> tuple[Sparse, Integers, Integers, Flags]:
        """What each move adds to each atom; its world and variable; which worlds lack values."""
        from scipy.sparse import csr_array

        count, padding = self._program.atoms.count, self._grounded.padding
        first, _ = self._program.atoms.variables(np.arange(count))
        one_of = np.concatenate(
            [
                np.full(end - start, bool(values))
                for start, end, values in self._program.atoms.blocks
            ]
        )
        own, read = truths[:count].astype(np.int64), np.ones(truths[:count].shape, dtype=bool)
        if padding is not None:
            read = ~padding[:, worlds].cpu().numpy()
        starts, variable = np.unique(first, return_inverse=True)
        lacking = (np.add.reduceat(own, starts) != 1) & one_of[starts, None] & read[starts]
        current = np.maximum.reduceat(own * np.arange(count)[:, None], starts)
        # An independent atom flips. A false value of a one-of variable takes the true one's place.
        world, atom = np.nonzero((read & ~(one_of[:, None] & (own == 1))).T)
        swaps = np.flatnonzero(one_of[atom])
        atoms = np.concatenate([atom, current[variable[atom[swaps]], world[swaps]]])
        moves = np.concatenate([np.arange(len(atom)), swaps])
        signs = 1 - 2 * own[atoms, world[moves]]
        changes = csr_array((signs, (atoms, moves)), (len(truths), len(atom)))
        return changes, world, world * len(starts) + variable[atom], lacking.any(0)


def _with_rows_only(program: Program) -> Program:
    for name, factor in program.factors.items():
        if not factor.redundant:
            raise ValueError(
                f"rule {name!r} is a plug-in that does not decompose, which pseudo-likelihood needs"
            )
    return program
