"""The symbols that a set of rules uses, and what is declared about them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from .constraints.constraint import Constraint, Signature
from .syntax.formulas import Atom, Compare, Formula, Predicate, Quantified, as_formula
from .syntax.node import Node
from .syntax.quantifiers import Counting
from .syntax.terms import Apply, Arithmetic, Constant, Domain, Term, Variable


class Symbol(NamedTuple):
    """A name that can be grounded. ``rank`` is how many axes one sample of its tensor has."""

    role: str
    rank: int = 0

    def __str__(self) -> str:
        takes_arguments = self.role in ("predicate", "function")
        return f"a {self.role}" + (f" of {self.rank} argument(s)" if takes_arguments else "")


class Slot(NamedTuple):
    """One argument of a predicate or a function."""

    symbol: str
    place: int


@contextmanager
def naming(rule: str) -> Iterator[None]:
    """Say in the message of a ``ValueError`` which rule it came from."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(f"rule {rule!r}"):
            error.args = (f"rule {rule!r}: {error}",)
        raise


def slots(node: object) -> Iterator[tuple[Slot, Term]]:
    """The arguments of an atom or a function's application; nothing for other nodes."""
    if isinstance(node, Atom | Apply):
        symbol = node.predicate if isinstance(node, Atom) else node.function
        for place, term in enumerate(node.arguments):
            yield Slot(symbol, place), term


class Vocabulary:
    """Gathers symbols and declarations, and refuses those that contradict each other."""

    def __init__(
        self,
        rules: Mapping[str, Formula | Constraint],
        declarations: Iterable[Domain | Predicate] = (),
        bases: Iterable[Vocabulary] = (),
        costs: Mapping[str, object] | None = None,
    ) -> None:
        self.symbols: dict[str, Symbol] = {}
        self.domains: dict[str, Domain] = {}
        self.predicates: dict[str, Predicate] = {}
        #: For each name of a variable, the domains that quantifiers give it.
        self.variables: dict[str, set[str | None]] = defaultdict(set)
        #: For each domain and constant, the slots that it fills.
        self.fills: dict[str, dict[Slot, None]] = defaultdict(dict)
        #: The constants that must be numbers, so that the axes of their tensors are a batch.
        self.numbers: set[str] = set()
        #: Those that a crisp comparison orders. They are numbers too, or vectors of one number.
        self.ordered: set[str] = set()
        self._equated: list[set[str]] = []
        for base in bases:
            self._absorb(base)
        for declaration in declarations:
            self.declare(declaration)
        for name, rule in rules.items():
            with naming(name):
                if isinstance(rule, Constraint):
                    self._add_constraint(rule)
                nodes = [] if isinstance(rule, Constraint) else _nodes_of(as_formula(rule))
                if costs and isinstance(cost := costs.get(name), Term):
                    nodes += cost.walk()
                    self.numbers |= _constants([cost])
                self._add_nodes(nodes)
        for known in (self.numbers, self.ordered):
            while linked := [c for c in self._equated if c & known and c - known]:
                known.update(*linked)
        self.members: dict[str, tuple[str, int]] = {}
        for domain in self.domains.values():
            for position, member in enumerate(domain.members):
                other, _ = self.members.setdefault(member, (domain.name, position))
                if other != domain.name:
                    raise ValueError(f"{member} is a member of both {other} and {domain.name}")
        for name, domains in self.variables.items():
            if None in domains:
                self.symbols.setdefault(name, Symbol("variable"))

    @property
    def declarations(self) -> list[Domain | Predicate]:
        """Every domain, and every predicate about which something is declared."""
        return [*self.domains.values(), *self.predicates.values()]

    def slot_domain(self, slot: Slot) -> str | None:
        """The name of the domain that is declared for an argument."""
        declared = self.predicates.get(slot.symbol)
        domain = declared.domains[slot.place] if declared else None
        return domain.name if isinstance(domain, Domain) else None

    def declare(self, declaration: Domain | Predicate) -> None:
        """Add what a declaration says to what is known."""
        name = declaration.name
        if isinstance(declaration, Domain):
            self._use(name, Symbol("domain"))
            self.domains[name] = _merge_domains(self.domains.get(name, declaration), declaration)
            return
        self._use(name, Symbol("predicate", declaration.arity))
        if declaration.one_of and not declaration.domains:
            raise ValueError(f"{name} is one-of, so it needs an argument")
        for place, domain in enumerate(declaration.domains):
            if isinstance(domain, Domain):
                self.declare(domain)
                self.fills[domain.name][Slot(name, place)] = None
        self.predicates[name] = _merge(self.predicates.get(name, declaration), declaration)

    def _absorb(self, other: Vocabulary) -> None:
        for name, symbol in other.symbols.items():
            if symbol.role != "variable":
                self._use(name, symbol)
        for declaration in other.declarations:
            self.declare(declaration)
        for name, domains in other.variables.items():
            self.variables[name] |= domains
        for name, filled in other.fills.items():
            self.fills[name] |= filled
        self.numbers |= other.numbers
        self.ordered |= other.ordered
        self._equated += other._equated

    def _use(self, name: str, symbol: Symbol) -> None:
        known = self.symbols.setdefault(name, symbol)
        if known != symbol and known.rank == symbol.rank:
            # A plug-in's lengths or mask may serve the formulas too, which then say what it is.
            roles = {known.role, symbol.role}
            if "given tensor" in roles and roles & {"constant", "function", "predicate"}:
                self.symbols[name] = known if symbol.role == "given tensor" else symbol
                return
        if known != symbol:
            raise ValueError(f"{name} is used as {symbol}, but elsewhere as {known}")

    def _add_constraint(self, constraint: Constraint) -> None:
        self.declare(declaration_of(constraint.signature))
        for name, rank in constraint.given.items():
            self._use(name, Symbol("given tensor", rank))

    def _add_nodes(self, nodes: list[Node]) -> None:
        bound = variable_domains(nodes)
        for name, domain in bound.items():
            self.variables[name].add(domain.name if domain else None)
        for node in nodes:
            if isinstance(node, Atom):
                self._add_atom(node)
            elif isinstance(node, Apply):
                self._use(node.function, Symbol("function", len(node.arguments)))
            elif isinstance(node, Constant):
                if node.name in bound:
                    raise ValueError(f"{node.name} is used outside the quantifier that binds it")
                self._use(node.name, Symbol("constant"))
                if node.domain:
                    self.declare(node.domain)
            elif isinstance(node, Quantified):
                self._add_quantifier(node)
            elif isinstance(node, Compare):
                self._add_comparison(node)
            for slot, term in slots(node):
                if isinstance(term, Constant):
                    self.fills[term.name][slot] = None
                elif isinstance(term, Variable) and (domain := bound[term.name]):
                    self.fills[domain.name][slot] = None

    def _add_comparison(self, comparison: Compare) -> None:
        constants = _constants(comparison.children)
        if comparison.scale is not None:
            self.numbers |= constants
        elif comparison.operator not in ("=", "!="):
            self.ordered |= constants
        elif len(constants) > 1:
            self._equated.append(constants)

    def _add_quantifier(self, quantified: Quantified) -> None:
        if isinstance(quantified, Counting):
            self.numbers |= _constants(quantified.bounds)
        if isinstance(quantified.p, str):
            self._use(quantified.p, Symbol("exponent"))
        for group in quantified.binders:
            for variable in group:
                if variable.domain:
                    self.declare(variable.domain)

    def _add_atom(self, atom: Atom) -> None:
        declared = atom.declaration
        if declared and declared.domains:
            self.declare(declared)
        elif declared and declared.one_of:
            self.declare(Predicate(atom.predicate, *[None] * len(atom.arguments), one_of=True))
        self._use(atom.predicate, Symbol("predicate", len(atom.arguments)))


def _nodes_of(rule: Formula) -> list[Node]:
    rule.require_within_limits()
    if rule.free_variables:
        raise ValueError(
            f"no quantifier binds {', '.join(rule.free_variables)}; "
            "KnowledgeBase.query gives the truth table of an open formula"
        )
    return list(rule.walk())


def _constants(terms: Iterable[Node]) -> set[str]:
    """The constants in some terms, but for those that are arguments of functions."""
    found: set[str] = set()
    for term in terms:
        if isinstance(term, Constant):
            found.add(term.name)
        elif isinstance(term, Arithmetic):
            found |= _constants(term.children)
    return found


def variable_domains(nodes: Iterable[object]) -> dict[str, Domain | None]:
    """The domain of each variable among a rule's nodes. In one rule a name has one domain."""
    found: dict[str, Domain | None] = {}
    for node in nodes:
        groups = node.binders if isinstance(node, Quantified) else ()
        for variable in [node] if isinstance(node, Variable) else sum(groups, ()):
            known = found.setdefault(variable.name, variable.domain)
            if known is not variable.domain and known != variable.domain:
                names = " and ".join(d.name if d else "no domain" for d in (known, variable.domain))
                raise ValueError(f"two variables are called {variable.name}, over {names}")
    return found


def declaration_of(signature: Signature) -> Predicate:
    """What a plug-in's signature declares."""
    shape = (None, *signature.shape[1:]) if signature.any_length else signature.shape
    return Predicate(
        signature.name, *shape, one_of=signature.one_of, extensible=signature.extensible
    )


def _merge_domains(first: Domain, second: Domain) -> Domain:
    if first is second:
        return first
    less, more = sorted([first, second], key=lambda d: (d.size is not None, bool(d.members)))
    if less.size not in (None, more.size) or less.members not in ((), more.members):
        raise ValueError(f"'{first!s:.80}' contradicts '{second!s:.80}'")
    return more


def _merge(first: Predicate, second: Predicate) -> Predicate:
    """Both declarations in one. An extensible axis takes the greater size."""
    if first is second or first == second:
        return first
    domains: list[Domain | int | None] = []
    for place, (a, b) in enumerate(zip(first.domains, second.domains, strict=True)):
        sizes = first.shape[place], second.shape[place]
        named = [domain for domain in (a, b) if isinstance(domain, Domain)]
        shorter = first if (sizes[0] or 0) < (sizes[1] or 0) else second
        fits = None in sizes or sizes[0] == sizes[1] or (place == 0 and shorter.extensible)
        if not fits or len({domain.name for domain in named}) > 1:
            raise ValueError(f"'{first}' contradicts '{second}'")
        longer = b if shorter is first else a
        domains.append(named[0] if named else a if b is None else b if a is None else longer)
    extensible = all(d.extensible or d.domains[:1] == (None,) for d in (first, second))
    one_of = first.one_of or second.one_of
    return Predicate(first.name, *domains, one_of=one_of, extensible=extensible)
