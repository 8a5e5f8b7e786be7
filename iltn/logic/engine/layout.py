"""What the shapes of the groundings say: the batch, and the size of every variable."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..groundings import Facts, GroundingError, Reading
from ..syntax.formulas import Atom, Compare, Formula, Quantified
from ..syntax.names import suggestion
from ..syntax.terms import Constant, Number, Term, Variable
from ..vocabulary import Slot, Vocabulary, slots, variable_domains
from .calls import require_position

#: Sizes from here up are stand-ins, each for one that varies between the runs of a plan.
VARYING = 2**40


class Spec(NamedTuple):
    """All that a plan may depend on about one grounding.

    ``kind`` is ``tensor``, ``number``, ``facts``, ``callable``, or ``broadcaster`` for a callable
    that takes broadcasting arguments. ``value`` is the number or the facts. A classifier's
    ``shape`` is its likely number of classes, for use where nothing else says.
    """

    name: str
    kind: str
    reading: Reading
    shape: tuple[int, ...] = ()
    dtype: torch.dtype | None = None
    value: Any = None

    @property
    def is_callable(self) -> bool:
        return self.kind in ("callable", "broadcaster")

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and not self.dtype.is_floating_point


class Setting(NamedTuple):
    """Where a plan runs. Without ``host_sync`` no step may look at the contents of a tensor."""

    device: torch.device
    dtype: torch.dtype
    host_sync: bool
    #: An estimate of each size that varies.
    estimates: tuple[int, ...] = ()
    #: Whether a cost that is learned, or is a term, may be below zero.
    negative_costs: bool = True


class Sort(NamedTuple):
    """What a variable ranges over: a domain if it has a name, and that domain's rows if given."""

    name: str | None
    size: int
    rows: Spec | None = None

    @property
    def holds_indices(self) -> bool:
        """Whether the rows are whole numbers, which index tensors in place of their positions."""
        return self.rows is not None and self.rows.is_integer and len(self.rows.shape) == 1


class Layout:
    """The specs of one call, checked against a vocabulary."""

    def __init__(self, vocabulary: Vocabulary, specs: Iterable[Spec], setting: Setting) -> None:
        self.vocabulary = vocabulary
        self.specs = {spec.name: spec for spec in specs}
        self.setting = setting
        self._domains: dict[str, Sort | None] = {}
        self.batch_shape: tuple[int, ...] = ()
        batched = {name: shape for name in self.specs if (shape := self.batch_of(name))}
        for sizes in itertools.zip_longest(*map(reversed, batched.values()), fillvalue=1):
            if len(stated := set(sizes) - {1}) > 1:
                shapes = ", ".join(f"{name} has {list(shape)}" for name, shape in batched.items())
                raise GroundingError(f"the batch axes do not match: {shapes:.400}")
            self.batch_shape = (min(stated, default=1), *self.batch_shape)

    def about(self, sizes: Iterable[int]) -> int:
        """The product of some sizes, with an estimate for each that varies."""
        return math.prod(n if n < VARYING else self.setting.estimates[n - VARYING] for n in sizes)

    def spec(self, name: str) -> Spec:
        """The grounding that a name must have."""
        if name not in self.specs:
            hint = suggestion(name, [*self.specs, *self.vocabulary.members])
            if not hint and self.vocabulary.symbols[name].role == "constant":
                hint = "; if it is a variable, no quantifier binds it"
            raise GroundingError(f"{name} has no grounding{hint or f'; pass {name}=...'}")
        return self.specs[name]

    def is_table(self, name: str) -> bool:
        """Whether a symbol is grounded by a tensor."""
        return name in self.specs and self.specs[name].kind == "tensor"

    def sample_shape(self, name: str) -> tuple[int, ...]:
        """A table's shape without its batch axes."""
        shape = self.specs[name].shape
        return shape[len(shape) - self.vocabulary.symbols[name].rank :]

    def reading(self, name: str) -> Reading:
        """How a predicate is read, once its declaration is taken into account."""
        reading, declared = self.spec(name).reading, self.vocabulary.predicates.get(name)
        if declared and declared.one_of:
            return reading._replace(columns=True, exclusive=True)
        return reading

    def batch_of(self, name: str) -> tuple[int, ...]:
        """The batch axes of a grounding, after checking the other axes."""
        spec, symbol = self.specs[name], self.vocabulary.symbols[name]
        self._require_kind(spec, symbol.role, symbol.rank)
        if spec.kind != "tensor" or symbol.role in ("domain", "variable"):
            return ()
        if symbol.role == "constant":
            if self._holds_numbers(spec):
                return self._batch_of_numbers(spec.shape)
            users = [self.specs.get(slot.symbol) for slot in self.vocabulary.fills.get(name, ())]
            is_vector = not spec.is_integer or any(user and user.is_callable for user in users)
            return () if is_vector else spec.shape
        split = len(spec.shape) - symbol.rank
        declared = self.vocabulary.predicates.get(name)
        expected = declared.shape if declared else (None,) * symbol.rank
        longer = [bool(declared and declared.extensible), *[False] * symbol.rank]
        if split < 0 or any(
            size is not None and (not size <= given < VARYING if may_exceed else given != size)
            for size, given, may_exceed in zip(expected, spec.shape[split:], longer, strict=False)
        ):
            sizes = [
                "n" if size is None else f"{size} or more" if may_exceed else str(size)
                for size, may_exceed in zip(expected, longer, strict=False)
            ]
            raise GroundingError(
                f"{name} must have shape [..., {', '.join(sizes)}], got {list(spec.shape)}"
            )
        return spec.shape[:split]

    def _holds_numbers(self, constant: Spec) -> bool:
        """Whether a real constant has a number for each sample, instead of being one vector."""
        name, vocabulary = constant.name, self.vocabulary
        return not constant.is_integer and (
            name in vocabulary.numbers
            or (name in vocabulary.ordered and math.prod(constant.shape) != 1)
        )

    def _batch_of_numbers(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A network gives ``[B, 1]``, so that is ``B`` samples unless the batch has two axes."""
        if len(shape) < 2 or shape[-1] != 1:
            return shape
        for name, other in self.specs.items():
            role, rank = self.vocabulary.symbols[name]
            if role == "constant":
                batched = self._holds_numbers(other) and other.shape[-1:] != (1,)
            else:
                batched = other.kind == "tensor" and role not in ("domain", "variable")
            if batched and len(other.shape) - rank >= len(shape):
                return shape
        return shape[:-1]

    def _require_kind(self, spec: Spec, role: str, rank: int) -> None:
        whole = spec.kind == "number" and isinstance(spec.value, int) and spec.value >= 0
        rows = whole or (spec.kind == "tensor" and bool(spec.shape)), "rows [n, ...] or a size"
        fits, wanted = {
            "predicate": (spec.kind != "number", "a tensor, a callable or Facts"),
            "function": (spec.kind == "tensor" or spec.is_callable, "a tensor or a callable"),
            "constant": (spec.kind in ("tensor", "number"), "a tensor or a number"),
            "exponent": (spec.kind == "number", "a Python number"),
            "given tensor": (spec.kind == "tensor", "a tensor"),
        }.get(role, rows)
        if not fits:
            raise GroundingError(f"{spec.name} is a {role}, so it must be {wanted}")
        if spec.dtype is not None and spec.dtype.is_complex:
            raise GroundingError(f"{spec.name} must be real, got {spec.dtype}")
        if role != "predicate" and spec.reading != Reading():
            raise GroundingError(f"{spec.name} is a {role}, but only a predicate gives truths")
        if isinstance(spec.value, Facts) and spec.value.arity not in (None, rank):
            raise GroundingError(
                f"{spec.name} takes {rank} argument(s), but its facts have {spec.value.arity}"
            )

    def slot_size(self, slot: Slot) -> int | None:
        """How many values an argument takes, if its grounding or declaration says."""
        spec, declared = self.specs.get(slot.symbol), self.vocabulary.predicates.get(slot.symbol)
        rank = self.vocabulary.symbols[slot.symbol].rank
        if spec and spec.kind == "tensor":
            return spec.shape[slot.place - rank]
        if spec and isinstance(spec.value, Facts) and spec.value.shape:
            return spec.value.shape[slot.place]
        if spec and slot.place == rank - 1 and spec.reading.classes is not None:
            return spec.reading.classes
        return declared.shape[slot.place] if declared else None

    def fixed_position(self, slot: Slot, term: Term) -> int | None:
        """The position that a term stands for, if it is a whole number or a member's name.

        Along an axis whose size varies, it has to be checked at each run like any other term.
        """
        what = f"argument {slot.place + 1} of {slot.symbol}"
        if isinstance(term, Constant) and term.name in self.vocabulary.members:
            domain, position = self.vocabulary.members[term.name]
            if (declared := self.vocabulary.slot_domain(slot)) not in (None, domain):
                raise GroundingError(f"{term} is in {domain}, but {what} is in {declared}")
            self.domain(domain)
        elif isinstance(term, Number) and isinstance(term.value, int):
            position = term.value
        else:
            return None
        size = self.slot_size(slot)
        require_position(position, what, size)
        return position if size is None or size < VARYING else None

    def fixed_index(self, atom: Atom) -> int | None:
        """The flat index of an atom of a table, if all its arguments are fixed positions."""
        if not self.is_table(atom.predicate):
            return None
        index = 0
        for (slot, term), size in zip(slots(atom), self.sample_shape(atom.predicate), strict=True):
            if (position := self.fixed_position(slot, term)) is None:
                return None
            index = index * size + position
        return index

    def domain(self, name: str) -> Sort | None:
        """A domain, or a variable that has rows of its own; ``None`` if its size is unknown."""
        if name not in self._domains:
            spec, declared = self.specs.get(name), self.vocabulary.domains.get(name)
            rows = spec if spec and spec.kind == "tensor" else None
            claims = [(f"domain {name}", declared.size)] if declared else []
            if spec:
                claims.append((f"the grounding of {name}", spec.shape[0] if rows else spec.value))
            if not Sort(name, 0, rows).holds_indices:
                claims += self._claims(self.vocabulary.fills.get(name, ()))
            size = _agreed(claims, name)
            self._domains[name] = None if size is None else Sort(name, size, rows)
        return self._domains[name]

    def _claims(self, filled: Iterable[Slot]) -> list[tuple[str, int | None]]:
        return [(slot.symbol, self.slot_size(slot)) for slot in filled]

    def sorts(self, rule: Formula, cost: object = None) -> dict[str, Sort]:
        """What each variable of a rule ranges over. A ``cost`` that is a term has its say too."""
        nodes = [*rule.walk(), *(cost.walk() if isinstance(cost, Term) else ())]
        domains = variable_domains(nodes)
        filled: dict[str, list[Slot]] = {name: [] for name in domains}
        for node in nodes:
            for slot, term in slots(node):
                if isinstance(term, Variable):
                    filled[term.name].append(slot)
        found = {
            name: sort
            for name, domain in domains.items()
            if (sort := self._sort(name, domain.name if domain else None, filled[name]))
        }
        links = list(_links(nodes))
        for _ in range(len(domains) - len(found)):
            for a, b in links:
                if a in found:
                    found.setdefault(b, Sort(None, found[a].size))
        for name, domain in domains.items():
            for slot in filled[name]:
                spec, rank = self.spec(slot.symbol), self.vocabulary.symbols[slot.symbol].rank
                if spec.is_callable and spec.shape and slot.place == rank - 1:
                    found.setdefault(name, Sort(None, spec.shape[0]))
            if name not in found:
                keyword = domain.name if domain else name
                raise GroundingError(
                    f"nothing says what {name} ranges over; pass {keyword}=rows or {keyword}=size, "
                    "or declare a domain"
                )
        return found

    def _sort(self, variable: str, domain: str | None, filled: list[Slot]) -> Sort | None:
        declared = {slot: name for slot in filled if (name := self.vocabulary.slot_domain(slot))}
        if domain is None and variable in self.specs:
            has_rows = self.vocabulary.symbols[variable].role == "variable"
            domain = variable if has_rows else None
        domain = domain or next(iter(declared.values()), None)
        sort = self.domain(domain) if domain else None
        if sort and sort.holds_indices:
            return sort
        for slot, other in declared.items():
            if other != domain and domain in self.vocabulary.domains:
                raise GroundingError(
                    f"{variable} is in {domain}, but argument {slot.place + 1} of {slot.symbol} "
                    f"is in {other}"
                )
        claims = [(str(domain), sort.size if sort else None), *self._claims(filled)]
        size = _agreed(claims, variable)
        return sort or (None if size is None else Sort(domain, size))


def _agreed(claims: Iterable[tuple[str, int | None]], along: str) -> int | None:
    """The one size on which all who state one agree."""
    stated = [(who, size) for who, size in claims if size is not None]
    for who, size in stated:
        if size != stated[0][1]:
            raise GroundingError(
                f"{who} has {size} entries along {along}, but {stated[0][0]} has {stated[0][1]}"
            )
    return stated[0][1] if stated else None


def _links(nodes: Iterable[object]) -> Iterator[tuple[str, str]]:
    """Variables that are paired or compared: one with no size of its own takes the other's."""
    for node in nodes:
        groups = node.binders if isinstance(node, Quantified) else ()
        for group in [(node.left, node.right)] if isinstance(node, Compare) else groups:
            names = [term.name for term in group if isinstance(term, Variable)]
            yield from ((a, b) for a in names for b in names if a != b)
