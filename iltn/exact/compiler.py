"""From a ground program to a circuit, once for each different program."""

from __future__ import annotations

import hashlib
import threading

from ..ground.program import Program
from ..logic.modes import ordinary_tensors
from .blocks import Blocks
from .budget import MOST_EDGES, Budget, OverBudget, TooWideError
from .circuit import Circuit
from .leaves import Leaves
from .order import orders
from .rows import rows_of, with_cliques_counted
from .tables import Memo
from .tree import Tree
from .variables import Variables

# How many circuits are kept, and how many edges they may have between them.
_MOST_CIRCUITS, _MOST_KEPT_EDGES = 256, 1 << 24
# With several candidates, each is first given this many edges, and then this many times more.
_FIRST_EDGES, _GROWTH = 1 << 14, 8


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
        self._known: dict[bytes, Circuit | TooWideError] = {}
        self._last: tuple[Program, bytes] | None = None
        self._lock = threading.Lock()
        #: How many compilations there have been.
        self.compilations = 0

    def __reduce__(self) -> tuple[type[Compiler], tuple[int, int | None, bool]]:
        return Compiler, self._settings

    def __call__(self, program: Program) -> Circuit:
        """The circuit of a program, or a :class:`TooWideError`."""
        with self._lock:
            if self._last is None or self._last[0] is not program:
                self._last = program, _digest(program)
            key = self._last[1]
            if (found := self._known.pop(key, None)) is None:
                found = self._compiled(program)
            self._known[key] = found
        if isinstance(found, TooWideError):
            raise TooWideError(found.rule, found.cause)
        return found

    def _compiled(self, program: Program) -> Circuit | TooWideError:
        kept = [getattr(known, "edges", 0) for known in self._known.values()]
        while len(kept) >= _MOST_CIRCUITS or sum(kept) > _MOST_KEPT_EDGES:
            del self._known[next(iter(self._known))], kept[0]
        self.compilations += 1
        budget = Budget(*self._settings)
        try:
            with ordinary_tensors():
                tree = _smallest_tree(program, budget)
                return Circuit(program, tree.leaves, Blocks(tree))
        except TooWideError as error:
            return TooWideError(error.rule, error.cause)  # Its traceback holds every table.
        finally:
            budget.close()


def _smallest_tree(program: Program, budget: Budget) -> Tree:
    """Estimates of size ignore what the rules rule out, so the best few orders are really tried."""
    for name, factor in program.factors.items():
        if not factor.redundant:
            raise TooWideError(name, "is a plug-in with no decomposition that is small enough")
    if sum(table.literals.size for table in program.tables) > budget.edges // 2:
        largest = max(program.tables, key=lambda table: table.literals.size)
        raise TooWideError(largest.rule, "has too many ground literals")
    candidates = _candidates(program, budget)
    allowance = _FIRST_EDGES if len(candidates) > 1 else budget.edges
    while True:
        best, blamed = None, []
        for leaves, order in candidates:
            try:
                best = Tree(
                    leaves, order, budget, best.edges if best else min(allowance, budget.edges)
                )
            except OverBudget as error:
                blamed.append(error.args[0])
        if best:
            return best
        if allowance >= budget.edges:
            raise TooWideError(blamed[0])
        allowance *= _GROWTH


def _candidates(program: Program, budget: Budget) -> list[tuple[Leaves, list[int]]]:
    """The leaves and the orders that are worth trying."""
    variables, memo = Variables(program), Memo()
    rows = [row for table in program.tables if table.output is None for row in rows_of(table)]
    forms = [Leaves(variables, rows, memo)]
    if counted := with_cliques_counted(rows):
        forms.insert(0, Leaves(variables, counted, memo))
        forms[0].allowed |= forms[1].allowed
    candidates = []
    for leaves in forms:
        copies = len(variables.weights)
        scopes = [[one for one in leaf.columns if one < copies] for leaf in leaves.leaves]
        bits = {column: leaves.bits(column) for column in set().union(*scopes)}
        found = orders(scopes, bits, budget.ordering + 64 * len(scopes))
        candidates += [(leaves, order.columns) for order in found[:1]]
    if not candidates:
        raise TooWideError(leaves.blame(bits))
    return candidates


def _digest(program: Program) -> bytes:
    digest = hashlib.blake2b(
        repr((program.atoms.signatures, program.given, *program.factors)).encode()
    )
    for table in program.tables:
        bounds = table.at_least, table.at_most, table.output, table.cost is None
        digest.update(repr((table.literals.shape, *bounds)).encode())
        digest.update(table.literals.tobytes())
        digest.update(b"" if table.cost is None else table.cost.tobytes())
    return digest.digest()
