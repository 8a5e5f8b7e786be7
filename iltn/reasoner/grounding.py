"""Write out a formula for every binding of its variables that the given facts leave open."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logic import Atom, Formula
from .circuit import Layer
from .groups import Groups
from .incidence import Indices, Mask, occurring
from .layout import FALSE, TRUE, Layout
from .network import GroundRule
from .normal_form import Gate, Leaf, NormalForm

if TYPE_CHECKING:
    from ..logic.engine.scene import RuleScene

MOST_LITERALS = 1 << 26
# Search grounds a clause with more bindings than this only as its answers break it.
MOST_EAGER_BINDINGS = 1 << 17


class Facts:
    """Truths that differ between samples or need a gradient. They follow the open atoms."""

    def __init__(
        self, atoms: int, batch_shape: Sequence[int], device: torch.device, crisp: bool
    ) -> None:
        self.atoms, self.batch_shape, self.crisp = atoms, batch_shape, crisp
        self._rows = [torch.zeros(0, math.prod(batch_shape), device=device)]

    def add(self, truths: Tensor) -> int:
        """Add ``[samples or 1, count]``, and return the first one's atom."""
        self._rows.append(truths.T.to(self._rows[0].device).expand(-1, self._rows[0].shape[1]))
        self.atoms += truths.shape[1]
        return self.atoms - truths.shape[1]

    def tensor(self) -> Tensor:
        return torch.cat(self._rows)


class Rows(NamedTuple):
    """Bindings: each row's gate, and its position in each binder's domain."""

    gate: Indices
    bound: dict[int, Indices]


class Table(NamedTuple):
    """Entries by flat position, with one binder an axis. Paired variables repeat a binder."""

    binders: list[int]
    entries: Tensor


class Grounding:
    """Like a join: facts select the bindings first, so a sparse one costs what it keeps.

    ``seen [2, atoms]`` says which atoms some answer has made true, and which false. If it is
    passed, a large clause is kept only where each of its literals has been false.
    """

    def __init__(
        self,
        name: str,
        rule: Formula,
        scene: RuleScene,
        layout: Layout,
        facts: Facts,
        seen: Mask | None,
    ) -> None:
        self._name, self._scene, self._layout, self._facts = name, scene, layout, facts
        self._seen, self._partial = seen, False
        form = NormalForm(name, rule, layout.signatures, scene.sizes)
        self._sizes, self._literals = form.sizes, 0
        self._tables: dict[int, Table] = {}
        self._parents: list[list[Indices]] = []
        self._inputs: list[list[tuple[Indices, Indices]]] = []
        for part in form.root.children:
            self._attach(part, Rows(np.zeros(1, dtype=np.int64), {}), 0)

    def result(self) -> GroundRule:
        """The rule, with its plain clauses apart from what is nested deeper."""
        if not self._parents:
            return GroundRule(self._name, partial=self._partial)
        roots, *deeper = (self._layer(depth) for depth in range(len(self._parents)))
        nested = occurring(deeper[0].parent if deeper else roots.parent[:0], len(roots.parent))
        clauses = roots.inputs.subset(~nested)
        rule = GroundRule(
            self._name, limits=[clauses.negated()], clauses=[clauses], partial=self._partial
        )
        if deeper:
            below = deeper[0]._replace(parent=(nested.cumsum() - 1)[deeper[0].parent])
            rule.nested = [
                Layer(roots.inputs.subset(nested), roots.parent[nested]),
                below,
                *deeper[1:],
            ]
        return rule

    def _attach(self, node: Leaf | Gate, rows: Rows, depth: int) -> None:
        """Make the node an input of each row's gate. New gates go in layer ``depth``."""
        if isinstance(node, Leaf):
            self._attach_leaf(node, rows, depth - 1)
            return
        leaves = [c for c in node.children if isinstance(c, Leaf) and c.free <= node.free]
        filters = [(leaf, self._varies(leaf, node.is_or)) for leaf in leaves if not leaf.is_open]
        if depth == 0 and self._seen is not None:
            bindings = math.prod(self._sizes[binder] for binder in node.free)
            if bindings * math.prod(mask.mean() for _, mask in filters) > MOST_EAGER_BINDINGS:
                for leaf in (leaf for leaf in leaves if leaf.is_open):
                    failed = self._seen[FALSE if leaf.positive else TRUE]
                    filters.append((leaf, failed[self._table(leaf).entries.cpu().numpy()]))
                    self._partial = True
        for leaf, mask in sorted(filters, key=lambda pair: pair[1].mean()):
            rows = self._where(leaf, mask, rows)
        rows = self._bind(rows, node.free)
        if not len(rows.gate):
            return
        if depth == len(self._parents):
            self._parents.append([])
            self._inputs.append([])
        start = sum(map(len, self._parents[depth]))
        self._parents[depth].append(rows.gate)
        own = Rows(np.arange(start, start + len(rows.gate)), rows.bound)
        for child in node.children:
            self._attach(child, own, depth + 1)

    def _attach_leaf(self, leaf: Leaf, rows: Rows, depth: int) -> None:
        table = self._table(leaf)
        if leaf.is_open:
            rows = self._bind(rows, leaf.free)
            atoms = table.entries.cpu().numpy()[self._positions(table, rows)]
        else:
            rows = self._where(leaf, self._varies(leaf, depth % 2 == 1), rows)
            used, atoms = np.unique(self._positions(table, rows), return_inverse=True)
            used_truths = table.entries.index_select(
                1, torch.from_numpy(used).to(table.entries.device)
            )
            atoms = atoms + self._facts.add(used_truths)
        self._literals += len(atoms)
        self._inputs[depth].append((rows.gate, 2 * atoms + (not leaf.positive)))

    def _table(self, leaf: Leaf) -> Table:
        """An open leaf's atoms, or the truths ``[samples or 1, positions]`` of a closed one."""
        if id(leaf) not in self._tables:
            if isinstance(leaf.formula, Atom) and leaf.is_open:
                names, positions = self._scene.positions(leaf.formula)
                if positions.dim() > len(names):
                    raise ValueError(
                        f"rule {self._name!r}: the arguments of {leaf.formula} differ "
                        "between samples; give a relation in their place"
                    )
                entries = positions.flatten() + self._layout.spans[leaf.formula.predicate][0]
            else:
                crisp = self._facts.crisp or leaf.is_guard
                names, values = self._scene.truth(leaf.formula, crisp=crisp)
                batch = values.shape[: values.dim() - len(names)]
                if values.stride()[: len(batch)] == (0,) * len(batch) and values.numel():
                    values = values[(0,) * len(batch)][None]
                else:
                    values = values.expand(*self._facts.batch_shape, *values.shape[len(batch) :])
                entries = values.reshape(-1, math.prod(self._scene.sizes[name] for name in names))
            self._tables[id(leaf)] = Table([leaf.binders[name] for name in names], entries)
        return self._tables[id(leaf)]

    def _positions(self, table: Table, rows: Rows) -> Indices:
        positions = np.zeros_like(rows.gate)
        for binder in table.binders:
            positions = positions * self._sizes[binder] + rows.bound[binder]
        return positions

    def _varies(self, leaf: Leaf, value: bool) -> Mask:
        """Where a closed leaf is not certainly ``value``. One that needs a gradient never is."""
        entries = self._table(leaf).entries
        if entries.requires_grad or entries.is_meta:
            return np.ones(entries.shape[1], dtype=bool)
        return (entries != float(value == leaf.positive)).any(0).cpu().numpy()

    def _where(self, leaf: Leaf, mask: Mask, rows: Rows) -> Rows:
        """Bind the leaf's variables, keeping the rows at whose position the mask is true."""
        table = self._table(leaf)
        old = [binder for binder in dict.fromkeys(table.binders) if binder in rows.bound]
        new = [binder for binder in dict.fromkeys(table.binders) if binder not in rows.bound]
        axes = {binder: axis for axis, binder in enumerate([*old, *new])}
        cube = mask.reshape([self._sizes[binder] for binder in table.binders])
        cube = np.einsum(cube, [axes[binder] for binder in table.binders], list(axes.values()))
        # For each key of bound variables, its matches are one run of the sorted non-zero entries.
        width = math.prod(self._sizes[binder] for binder in new)
        matches = np.flatnonzero(cube)
        keys = self._positions(table._replace(binders=old), rows) * width
        starts, ends = np.searchsorted(matches, keys), np.searchsorted(matches, keys + width)
        self._afford(int((ends - starts).sum()))
        row = np.repeat(np.arange(len(keys)), ends - starts)
        chosen = matches[np.arange(len(row)) + (ends - (ends - starts).cumsum())[row]]
        return self._extended(rows, row, new, chosen % width)

    def _bind(self, rows: Rows, binders: Iterable[int]) -> Rows:
        new = sorted(binder for binder in binders if binder not in rows.bound)
        if not new:
            return rows
        width = math.prod(self._sizes[binder] for binder in new)
        self._afford(len(rows.gate) * width)
        row, position = np.divmod(np.arange(len(rows.gate) * width), width)
        return self._extended(rows, row, new, position)

    def _extended(self, rows: Rows, row: Indices, new: list[int], position: Indices) -> Rows:
        bound = {binder: places[row] for binder, places in rows.bound.items()}
        for binder in reversed(new):
            position, bound[binder] = np.divmod(position, self._sizes[binder])
        return Rows(rows.gate[row], bound)

    def _afford(self, literals: int) -> None:
        if self._literals + literals > MOST_LITERALS:
            raise ValueError(
                f"rule {self._name!r} is too large to reason with: it has over "
                f"{self._literals + literals:,} ground literals, and the limit is "
                f"{MOST_LITERALS:,}. Narrow its variables with a given relation or a guard"
            )

    def _layer(self, depth: int) -> Layer:
        parent = np.concatenate(self._parents[depth])
        inputs = self._inputs[depth]
        if depth and depth % 2 == 0:
            # An "or" of nothing is false, and needs a literal through which to say so.
            below = self._parents[depth + 1] if depth + 1 < len(self._parents) else []
            fed = np.concatenate([parent[:0], *below, *(gate for gate, _ in inputs)])
            empty = np.flatnonzero(~occurring(fed, len(parent)))
            inputs = [
                *inputs,
                (empty, np.full_like(empty, 2 * self._facts.add(torch.zeros(1, 1, device="cpu")))),
            ]
        span = 2 * self._facts.atoms
        # A literal repeated in a gate would hide that it is the gate's last chance.
        edges = np.sort(
            np.concatenate([parent[:0], *(gate * span + literal for gate, literal in inputs)])
        )
        group, literal = np.divmod(edges[np.diff(edges, prepend=-1) > 0], span)
        return Layer(Groups(group, literal, np.ones_like(parent)), parent)
