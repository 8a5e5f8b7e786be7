"""Sequences that a finite automaton must accept, on padded batches of any length."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from typing_extensions import override

from ..logic import KnowledgeBase, Signature
from ..logic.algebra.semiring import LOG, POSSIBILITY, Semiring, safe_log
from ..logic.constraints.constraint import Instance
from ..logic.constraints.literals import Decomposition, Indices, Literals, index_of_true
from ..logic.devices import built_on_cpu
from ..logic.modes import host_may_look, looking_is_free
from ..logic.syntax.names import suggestion
from .chains import Chain
from .neighbours import Neighbours
from .scan import ALWAYS, FIRST_BELIEF, MOST_EDGES, NEVER, Edges, Scan

#: A state, the value that it reads, and the next state.
Transition = tuple[Hashable, int | str, Hashable]


class Automaton(Scan):
    """A scan with one layer for each position. Padding is one more value, which keeps the state.

    The loss is one probability for the whole sequence. The exact check has a ground constraint for
    each position, so that an audit says where a sequence goes wrong, and a first one for its end.
    """

    successors: Tensor
    allowed: Tensor

    def __init__(
        self, signature: Signature, edges: Tensor, accepting: Tensor, given: Mapping[str, int]
    ) -> None:
        super().__init__(signature, [[0]], given)
        self.skips_padding = bool(given)
        self._neighbours = Neighbours.of(edges.numpy(), accepting.numpy(), self.values)
        states = torch.arange(len(accepting))
        if given:
            loops = torch.stack([states, torch.full_like(states, self.values), states])
            edges = torch.cat([edges, loops], 1)
        self.chain = Chain(edges, accepting)
        self._symbols = self.values + bool(given)
        source, value, target = edges
        allowed = torch.zeros(len(states), self._symbols, dtype=torch.bool)
        allowed[source, value] = True
        # After a fault, the check reads on from a state that the same value leads to elsewhere.
        resumes = torch.zeros(self._symbols, dtype=torch.long)
        resumes.scatter_reduce_(0, value, target, "amin", include_self=False)
        successors = torch.where(allowed.any(0), resumes, states[:, None])
        successors[source, value] = target
        #: Whether the last value read decides the state, as it does for tags.
        self._is_local = bool((successors == successors[0])[:, : self.values].all())
        self.register_buffer("allowed", allowed.flatten(), persistent=False)
        self.register_buffer("successors", successors.flatten(), persistent=False)

    @override
    def prepare(self, given: Mapping[str, Tensor]) -> Instance:
        for name, rank in self.given.items():
            found = given[name]
            if rank == 0 and (found.is_floating_point() or found.dtype == torch.bool):
                raise TypeError(f"{name} holds lengths and must be integer, got {found.dtype}")
            if rank == 1 and found.dtype != torch.bool:
                if looking_is_free(found) and len(odd := found[(found != 0) & (found != 1)]):
                    raise ValueError(f"{name} is a mask and must hold 0 or 1, got {odd[0]:g}")
                return (found != 0,)
        return super().prepare(given)

    @override
    def variables_read(self, instance: Instance, shape: Sequence[int]) -> Tensor:
        (name,), (found,), positions = self.given, instance, shape[0]
        if found.dim() == 2:
            if found.shape[1] != positions:
                raise ValueError(
                    f"{self.signature.name} has {positions} positions, "
                    f"but the mask {name} has {found.shape[1]}"
                )
            return found
        if looking_is_free(found) and len(odd := found[(found < 0) | (found > positions)]):
            raise ValueError(
                f"{self.signature.name} has {positions} positions, so {name} must lie "
                f"from 0 to {positions}, got {odd[0]}"
            )
        return torch.arange(positions, device=found.device) < found[:, None]

    @override
    def holds(self, atoms: Tensor, instance: Instance) -> Tensor:
        values = index_of_true(atoms)
        if self.given:
            values = torch.where(
                self.variables_read(instance, atoms.shape[1:]), values, self.values
            )
        states = self._states(values)
        allowed = self.allowed[values.add(states[:, :-1], alpha=self._symbols)]
        return torch.cat([self.chain.accepting[states[:, -1:]], allowed], 1)

    def _states(self, values: Tensor) -> Tensor:
        """``[B, positions + 1]``: the state before each value, and after the last."""
        if self._is_local:
            states = pad(self.successors[values], (1, 0))
            if not self.given:
                return states
            positions = torch.arange(states.shape[1], device=values.device)
            return states.gather(1, (pad(values < self.values, (1, 0)) * positions).cummax(1)[0])
        reached = [values.new_zeros(len(values))]
        for value in values.unbind(1):
            reached.append(
                self.successors.index_select(0, value.add(reached[-1], alpha=self._symbols))
            )
        return torch.stack(reached, 1)

    @override
    def describe(self, ground: int) -> str:
        return f"position {ground - 1}" if ground else "the end"

    @override
    def layers(self, instance: Instance, slots: int) -> Sequence[Edges]:
        source, value, target = self.chain.edges[:, None]
        accepting = self.chain.accepting[None]
        states = torch.arange(accepting.shape[1], device=source.device)[None]
        firsts = FIRST_BELIEF + self._symbols * torch.arange(slots, device=source.device)
        start = torch.zeros_like(states[:, :1])
        return [
            Edges(start, start, start + ALWAYS, states.shape[1]),
            *[Edges(source, target, row, states.shape[1]) for row in firsts[:, None, None] + value],
            Edges(states, start.expand_as(states), torch.where(accepting, ALWAYS, NEVER), 1),
        ]

    @override
    def weigh(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        beliefs = self._with_padding(beliefs, instance, ring)
        total = self.chain.total(beliefs[:, 0], ring)
        return super().weigh(beliefs, instance, ring) if total is None else total[:, None]

    @override
    def best(self, logits: Tensor, instance: Instance) -> Tensor | None:
        path = self.chain.best_path(self._with_padding(logits[:, None], instance, LOG)[:, 0])
        if path is None:
            return None
        if self.given:
            path = torch.where(path == self.values, logits.max(2).indices, path)
        # With the batch last in memory, as the caller keeps it.
        values = torch.arange(self.values, dtype=torch.int32, device=path.device)[:, None]
        return (path.T.int()[:, None] == values).permute(2, 0, 1)

    @override
    def decompose(self, atoms: Literals, into: Decomposition, instance: Instance) -> bool:
        positions, device = len(atoms), self.allowed.device
        read = torch.ones(positions, 1, dtype=torch.bool, device=device)
        if self.given:
            read = self.variables_read(instance, atoms.shape).T
        has_mask = 1 in self.given.values()
        gaps = has_mask and (not host_may_look(device) or bool((read[1:] > read[:-1]).any()))
        if self._neighbours is not None and not gaps:
            self._neighbours.require(into, atoms, read)
            return True
        if self.given:
            skips = into.given(read)[:, None] ^ 1
            misses = np.stack(np.broadcast_arrays(atoms ^ 1, skips), -1).reshape(-1, 2)
            atoms = np.hstack([into.gate(misses).reshape(atoms.shape) ^ 1, skips])
        return super().decompose(atoms, into, instance)

    @override
    def _ground_numbers(self, ends: Indices, layers: int) -> Indices:
        return np.append(np.arange(layers - 1), 0)[:, None]

    @override
    def _through(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        padded = self._with_padding(beliefs, instance, ring)
        # Messages and propagation, which use these two, need only the ratios at each position.
        shares = self.chain.shares(padded[:, 0], ring) if ring in (LOG, POSSIBILITY) else None
        if shares is None:
            through = super()._through(padded, instance, ring)
        else:
            through = (safe_log(shares) if ring is LOG else shares.sign()).to(beliefs.dtype)[
                :, None
            ]
        if not self.given:
            return through
        # At padding, every value is as good as the one that stands for padding.
        read = self.variables_read(instance, beliefs.shape[2:])[:, None, :, None]
        return torch.where(read, through[..., :-1], through[..., -1:])

    def _with_padding(self, beliefs: Tensor, instance: Instance, ring: Semiring) -> Tensor:
        """``[B, 1, positions, symbols]``, in which padding is certain to have its own value."""
        if not self.given:
            return beliefs
        read = self.variables_read(instance, beliefs.shape[2:])[:, None, :, None]
        certain = pad(beliefs.new_full((1,), ring.one), (self.values, 0), value=ring.zero)
        return torch.where(read, pad(beliefs, (0, 1), value=ring.zero), certain)

    @override
    def _gather(self, true: Tensor, false: Tensor) -> Tensor:
        return true[:, None]

    @override
    def _scatter(self, by_slot: Tensor) -> Tensor:
        return by_slot[:, 0]

    @override
    def _value_literals(self, atoms: Literals) -> Literals:
        return atoms


@built_on_cpu
def automaton(
    transitions: Iterable[Transition],
    values: int | Sequence[str],
    *,
    start: Hashable = 0,
    accepting: Iterable[Hashable] | None = None,
    length: str | None = None,
    mask: str | None = None,
    predicate: str = "value",
    name: str = "automaton",
) -> KnowledgeBase:
    """A deterministic finite automaton accepts the sequence. The cost is linear in its length.

    >>> moves = [("even", 0, "even"), ("even", 1, "odd"), ("odd", 0, "odd"), ("odd", 1, "even")]
    >>> kb = automaton(moves, values=2, start="even", accepting=["even"], length="n")
    >>> kb.holds(value=torch.eye(2)[[1, 0, 1, 1]], n=torch.tensor([3, 4]))
    tensor([ True, False])

    Its truth is the exact probability that the sequence is accepted. That shrinks with the length,
    so train under log semantics.

    Args:
        transitions: Triples of a state, a value and the next state. A state is any name or number.
            A value that has no transition is not allowed in that state.
        values: How many values there are, or their names, which transitions may then use.
        start: The state before the first position.
        accepting: The states in which a sequence may end. By default, all.
        length: The name of an integer tensor ``[...]`` with each sample's length.
        mask: Or the name of a tensor ``[..., positions]`` that is true at the positions to read.
            It may have gaps. Padding may hold anything, NaN included.
        predicate: The name of the one-of predicate, ``[..., positions, values]``.
        name: The name of the rule.
    """
    given = _padding_tensor(length, mask)
    count, moves = _read_moves(transitions, values)
    states = {state: None for (source, _), target in moves.items() for state in (source, target)}
    if isinstance(accepting, str):
        raise TypeError(f"accepting must list states, like [{accepting!r}]")
    finals = list(states if accepting is None else accepting)
    for state in (start, *finals):
        if state not in states:
            role = "start" if state == start else "accepting"
            raise ValueError(f"no transition has the {role} state {state!r}: {list(states)!r:.200}")
    if len(states) * count > MOST_EDGES:
        raise ValueError(f"{len(states):,} states times {count:,} values is over {MOST_EDGES:,}")

    # Without the states that cannot lead to an accepting one, a fault shows where it is made.
    useful = _leading_to(finals, moves)
    number = {state: n for n, state in enumerate({start: None} | states)}
    edges = [(number[s], value, number[t]) for (s, value), t in moves.items() if t in useful]
    if start not in useful or not edges:
        raise ValueError(f"no sequence leads from the start state {start!r} to an accepting one")
    is_final = torch.zeros(len(number), dtype=torch.bool)
    is_final[[number[state] for state in finals]] = True
    signature = Signature(predicate, (1, count), one_of=True, any_length=True)
    return KnowledgeBase({name: Automaton(signature, torch.tensor(edges).T, is_final, given)})


def _padding_tensor(length: object, mask: object) -> dict[str, int]:
    """The name of the tensor that marks padding, if any, and how many axes one sample has."""
    if length is not None and mask is not None:
        raise ValueError("give length= or mask=, not both")
    for rank, (what, name) in enumerate({"length": length, "mask": mask}.items()):
        if isinstance(name, str):
            return {name: rank}
        if name is not None:
            raise TypeError(
                f"{what} is the name under which each call passes a tensor, like {what}={what!r}; "
                f"got {type(name).__name__}"
            )
    return {}


def _read_moves(
    transitions: Iterable[Transition], values: int | Sequence[str]
) -> tuple[int, dict[tuple[Hashable, int], Hashable]]:
    """How many values there are, and the next state for each state and value."""
    names = [] if isinstance(values, int) else list(values)
    count = values if isinstance(values, int) else len(names)
    numbers: dict[str, int] = {}
    for place, name in enumerate(names):
        if numbers.setdefault(name, place) != place:
            raise ValueError(f"two values are called {name!r}")
    moves: dict[tuple[Hashable, int], Hashable] = {}
    for transition in transitions:
        try:
            source, value, target = transition
            if isinstance(value, str) and value not in numbers:
                raise ValueError(f"no value is called {value!r}{suggestion(value, names)}")
            number = numbers[value] if isinstance(value, str) else operator.index(value)
            if not 0 <= number < count:
                raise ValueError(f"values run from 0 to {count - 1}")
            if (other := moves.setdefault((source, number), target)) != target:
                raise ValueError(f"it must be deterministic, but that also leads to {other!r}")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the transition (state, value, next) = {transition!r}: {error}"
            ) from None
    return count, moves


def _leading_to(
    finals: Iterable[Hashable], moves: Mapping[tuple[Hashable, int], Hashable]
) -> set[Hashable]:
    sources = defaultdict(set)
    for (source, _), target in moves.items():
        sources[target].add(source)
    found = set(finals)
    pending = list(found)
    while pending:
        new = sources[pending.pop()] - found
        found |= new
        pending += new
    return found
