"""From a ground program to a circuit, once for each different program."""

from __future__ import annotations

import functools
import hashlib
import itertools
import threading
from collections.abc import Iterator

import torch

from ..ground.program import Program
from ..logic.modes import ordinary_tensors, run_while_compiling
from .blocks import Blocks
from .budget import MOST_EDGES, Budget, OverBudget, TooWideError
from .circuit import Circuit
from .leaves import Leaves
from .order import Order, orders, sweep_order
from .rows import rows_of, with_cliques_counted
from .tables import Memo
from .tree import Tree
from .variables import Variables

# How many circuits are kept, and how many edges they may have between them.
_MOST_CIRCUITS, _MOST_KEPT_EDGES = 256, 1 << 24
# Orders are first given this many edges, and then this many times more, so many orders a round.
_FIRST_EDGES, _GROWTH, _MOST_TRIED = 1 << 16, 8, 3


class Compiler:
    """Compiles ground programs, and remembers the circuits and the refusals by their content.

    Args:
        edges: The most edges of one circuit.
        width: The most pairs of states that one join may try. A small one refuses quickly.
        progress: Whether a long compilation says on standard error how far it is.
    """

    def __init__(
        self, edges: int = MOST_EDGES, width: int | None = None, progress: bool = False
    ) -> None:
        self._settings = edges, width, progress
        self._known: dict[str, Circuit | TooWideError] = {}
        self._last: tuple[Program, str] | None = None
        self._lock = threading.Lock()
        #: How many compilations there have been.
        self.compilations = 0

    def __reduce__(self) -> tuple[type[Compiler], tuple[int, int | None, bool]]:
        return Compiler, self._settings

    def __call__(self, program: Program) -> Circuit:
        """The circuit of a program, or a :class:`TooWideError`."""
        if torch.compiler.is_compiling():
            found = self._known[self._key(program)]
        else:
            with self._lock:
                found = self._known[self._key(program)]
        if isinstance(found, TooWideError):
            raise TooWideError(found.rule, found.cause)
        return found

    @run_while_compiling
    def _key(self, program: Program) -> str:
        """Compile if need be, and give the key under which the outcome is kept."""
        if self._last is None or self._last[0] is not program:
            key = _digest(program)
            known = self._known.pop(key, None)
            self._known[key] = known or self._compiled(program)
            self._last = program, key
        return self._last[1]

    def _compiled(self, program: Program) -> Circuit | TooWideError:
        kept = [getattr(known, "edges", 0) for known in self._known.values()]
        while len(kept) >= _MOST_CIRCUITS or sum(kept) > _MOST_KEPT_EDGES:
            del self._known[next(iter(self._known))], kept[0]
        self.compilations += 1
        budget = Budget(*self._settings)
        try:
            with ordinary_tensors():
                tree = _tree(program, budget)
                return Circuit(program, tree.leaves, Blocks(tree))
        except TooWideError as error:
            return TooWideError(error.rule, error.cause)  # Its traceback holds every table.
        finally:
            budget.close()


def _tree(program: Program, budget: Budget) -> Tree:
    """Estimates of size ignore what the rules rule out, so the best few orders are really tried."""
    for name, factor in program.factors.items():
        if not factor.redundant:
            raise TooWideError(name, "is a plug-in with no decomposition that is small enough")
    if program.literals > budget.edges // 2:
        largest = max(program.tables, key=lambda table: table.literals.size)
        raise TooWideError(largest.rule, "has too many ground literals")
    forms = _forms(program)
    sources = [_orders(leaves, budget) for leaves in forms]
    allowance = _FIRST_EDGES + _GROWTH * sum(leaf.states.shape[1] for leaf in forms[0].leaves)
    candidates: list[tuple[Order, Leaves]] = []
    blamed, last = "", forms[-1]
    whole = functools.cache(lambda: Leaves(last.variables, last.rows, last.memo, whole=True))
    # Each round looks for more orders and allows more edges, so easy rules never wait for either.
    for attempt in itertools.count():
        for leaves, source in zip(forms, sources, strict=True):
            candidates += [(order, leaves) for order in itertools.islice(source, 3**attempt)]
        candidates.sort(key=lambda candidate: candidate[0].bits)
        is_last = 2 * allowance >= min(budget.edges, budget.width * len(forms[0].leaves))
        allowance = min(2 * allowance, budget.edges) if is_last else allowance
        # A sweep is deep, so it comes last. It suits many rules on few variables.
        for choice in [*candidates[: _MOST_TRIED - is_last], None]:
            tree = Tree(choice[1] if choice else whole(), budget, allowance)
            try:
                with tree.leaves.memo.attempt():
                    if choice:
                        tree.eliminate(choice[0].columns)
                    else:
                        tree.sweep(sweep_order(tree.leaves.leaves))
                return tree
            except OverBudget as error:
                blamed = error.args[0] if choice or not blamed else blamed
        if is_last:
            break
        allowance *= _GROWTH
    raise TooWideError(blamed)


def _forms(program: Program) -> list[Leaves]:
    """The rules with their exclusions counted, and as they are, unless one of those will do."""
    variables, memo = Variables(program), Memo()
    rows = [row for table in program.tables if table.output is None for row in rows_of(table)]
    rows += variables.definitions
    counted = with_cliques_counted(rows)
    if counted is None or not any(row.is_pair for row in counted):
        return [Leaves(variables, counted or rows, memo)]
    forms = [Leaves(variables, rows, memo), Leaves(variables, counted, memo)]
    forms[1].allowed |= forms[0].allowed
    return forms


def _orders(leaves: Leaves, budget: Budget) -> Iterator[Order]:
    copies = len(leaves.variables.weights)
    scopes = [[one for one in leaf.columns if one < copies] for leaf in leaves.leaves]
    bits = {column: leaves.bits(column) for column in set().union(*scopes)}
    return orders(scopes, bits, budget.ordering + 256 * len(scopes))


def _digest(program: Program) -> str:
    digest = hashlib.sha256(
        repr((program.atoms.signatures, program.given, *program.factors)).encode()
    )
    for table in program.tables:
        bounds = table.at_least, table.at_most, table.output, table.cost is None
        digest.update(repr((table.literals.shape, *bounds)).encode())
        digest.update(table.literals.tobytes())
        digest.update(b"" if table.cost is None else table.cost.tobytes())
    return digest.hexdigest()
