"""The knowledge base: named rules, as a module."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor, nn
from typing_extensions import override

from .algebra.semantics import Product, Semantics, as_semantics
from .audit.check import audit
from .audit.report import Report
from .constraints.constraint import Constraint
from .engine.inputs import Inputs, describe, kept_and_given, require_known
from .engine.plan_cache import PlanCache
from .engine.query import TruthTable
from .engine.scene import Scene
from .engine.soft import with_signs_of
from .groundings import store, stored_in
from .modes import Referable
from .options import Cost, Weight, as_cost, as_weight
from .satisfaction import Satisfaction
from .syntax.formulas import Formula, Predicate, as_exponent
from .syntax.terms import Domain
from .text import write_rules
from .vocabulary import Vocabulary

Rule = Formula | Constraint


class KnowledgeBase(Referable, nn.Module):
    """Named rules. Call it with groundings to learn how well they hold.

    >>> from iltn import Variable, forall
    >>> x = Variable("x")
    >>> cat, animal = Predicate("cat"), Predicate("animal")
    >>> kb = KnowledgeBase({"cats": forall(x, cat(x) >> animal(x))}, p=1)
    >>> kb(cat=torch.tensor([1.0, 0.5]), animal=torch.tensor([1.0, 0.0])).value
    tensor(0.7500)

    Knowledge bases combine with ``+``, and :func:`parse` reads back what ``str`` gives.

    Args:
        rules: Closed formulas and plug-in constraints, by name, or in a list.
        semantics: ``"product"`` (the default), ``"lukasiewicz"``, ``"godel"``, ``"log"``,
            ``"boolean"``, or a :class:`Semantics`.
        p: The exponent of the quantifiers' means, from 1 to ``inf``, which gives min and max.
            The default is 2, and 1 under log semantics.
        weights: For some rules a number or a :class:`LearnedWeight`. The others weigh 1.
        costs: The soft rules, each with what one broken instance of it costs, in nats: a number,
            a :class:`LearnedCost`, or a term over the variables of its leading ``forall``.
        declarations: Domains and predicates beyond those that the formulas carry.

    Attributes:
        host_sync: Whether a call may look at the contents of tensors, to refuse bad truths by
            name and to list the tuples that a guard selects. Turn it off to keep a GPU's queue
            full. It is never used under ``torch.compile`` or ``vmap``.
    """

    _placement: Tensor

    def __init__(
        self,
        rules: Mapping[str, Rule] | Iterable[Rule] | Rule = (),
        *,
        semantics: str | Semantics | None = None,
        p: float | None = None,
        weights: Mapping[str, Weight] | None = None,
        costs: Mapping[str, Cost] | None = None,
        declarations: Iterable[Domain | Predicate] = (),
    ) -> None:
        super().__init__()
        if not isinstance(rules, Mapping):
            listed = (
                rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
            )
            rules = {f"rule{number}": rule for number, rule in enumerate(listed, 1)}
        self._semantics = None if semantics is None else as_semantics(semantics)
        self._p = None if p is None else as_exponent(p)
        self.host_sync = True
        self.groundings = nn.ModuleDict()
        costs = {name: as_cost(name, cost, rules) for name, cost in (costs or {}).items()}
        self._adopt(rules, weights or {}, costs, Vocabulary(rules, declarations, costs=costs))
        self.register_buffer("_placement", torch.empty(0), persistent=False)

    def _adopt(
        self,
        rules: Mapping[str, Rule],
        weights: Mapping[str, Weight],
        costs: Mapping[str, Cost],
        vocabulary: Vocabulary,
    ) -> None:
        self._rules, self.vocabulary = dict(rules), vocabulary
        # Two caches, so that many different queries do not evict the plans of the rules.
        self._plans, self._query_plans = PlanCache(), PlanCache()
        self._weights = {name: as_weight(name, w, rules) for name, w in weights.items()}
        self.constraints = nn.ModuleList(r for r in rules.values() if isinstance(r, Constraint))
        self.learned_weights = nn.ModuleList(
            w for w in weights.values() if isinstance(w, nn.Module)
        )
        self._costs = dict(costs)
        self.learned_costs = nn.ModuleList(c for c in costs.values() if isinstance(c, nn.Module))

    @property
    def rules(self) -> Mapping[str, Rule]:
        """Each formula and constraint, by name."""
        return MappingProxyType(self._rules)

    @property
    def weights(self) -> Mapping[str, Weight]:
        """The weights that were given, by the rule's name."""
        return MappingProxyType(self._weights)

    @property
    def costs(self) -> Mapping[str, Cost]:
        """The soft rules by name, each with the cost of one broken instance."""
        return MappingProxyType(self._costs)

    @property
    def semantics(self) -> Semantics:
        """What the operators mean. :meth:`with_semantics` changes it."""
        return Product() if self._semantics is None else self._semantics

    @property
    def p(self) -> float:
        """The exponent of quantifiers that state none. It may be set during training."""
        return (self._semantics or Product).default_p if self._p is None else self._p

    @p.setter
    def p(self, p: float) -> None:
        self._p = as_exponent(p)

    @property
    def open_predicates(self) -> dict[str, Predicate]:
        """The predicates that it keeps no grounding for, with all that is declared of them."""
        vocabulary, kept = self.vocabulary, stored_in(self.groundings)
        found = {}
        for name, symbol in vocabulary.symbols.items():
            if symbol.role == "predicate" and name not in kept:
                known = vocabulary.predicates.get(name) or Predicate(name, *[None] * symbol.rank)
                domains = [
                    vocabulary.domains[d.name] if isinstance(d, Domain) else d
                    for d in known.domains
                ]
                found[name] = Predicate(
                    name, *domains, one_of=known.one_of, extensible=known.extensible
                )
        return found

    def ground(self, /, **groundings: Any) -> Self:
        """Keep groundings, so that they are trained, saved and moved with it. Returns itself.

        A grounding that is passed to a call takes the place of the kept one, for that call.
        """
        for name in groundings:
            require_known(name, self.vocabulary)
        self.groundings.update({_key(name): store(name, g) for name, g in groundings.items()})
        return self

    @override
    def forward(self, /, **groundings: Any) -> Satisfaction:
        """How well the rules hold.

        Args:
            groundings: By name. A predicate takes truths ``[*batch, *sizes]``, a callable or a
                module, :class:`Logits`, :class:`LogProbs`, a :class:`Classifier` or
                :class:`Facts`. A domain or a variable takes rows ``[n, ...]`` or a size.
        """
        inputs = self._inputs(groundings, self.vocabulary)
        learned = [module() for module in (*self.learned_weights, *self.learned_costs)]
        plan = self._plans.find(self, with_signs_of(self._costs, inputs), exact=False)
        value, loss, truths, errors = plan.program.run(inputs.sources + learned)
        return Satisfaction(value, loss, truths, errors, plan.rows)

    def holds(self, /, **groundings: Any) -> Tensor:
        """Whether every hard rule holds exactly, as Booleans ``[*batch]``. See :meth:`check`."""
        inputs = self._inputs(groundings, self.vocabulary)
        program = self._plans.find(self, inputs, exact=True).program
        unused = [None] * (len(self.learned_weights) + len(self.learned_costs))
        with torch.no_grad():
            holds: Tensor = program.run(inputs.sources + unused)[0]
        return holds

    def check(self, /, **groundings: Any) -> Report:
        """Audit the rules exactly: which fail, how often, where, and which say nothing.

        A one-of predicate or a classifier has its likeliest value. Any other truth counts as true
        above 0.5.
        """
        with torch.no_grad():
            return audit(self.scene(**groundings), self._costs)

    def query(self, formula: Formula | str, /, **groundings: Any) -> TruthTable:
        """The truth of any formula, for every value of its free variables.

        In text, a name that is neither a member nor a constant of the rules is a variable. One
        with no domain has the domain that the rules give to that name.
        """
        query = self._query_plans.query(formula, self.vocabulary)
        inputs = self._inputs(groundings, query.vocabulary)
        plan = self._query_plans.of_query(query, inputs, self.semantics, self.p)
        return TruthTable(query.formula.free_variables, plan.program.run(inputs.sources)[0])

    def explain(self, /, **groundings: Any) -> str:
        """The steps that a call with these groundings would run, and its largest tensor."""
        inputs = with_signs_of(self._costs, self._inputs(groundings, self.vocabulary))
        return str(self._plans.fixed(self, inputs))

    def scene(self, /, **groundings: Any) -> Scene:
        """Fix the groundings. The audit and the grounder read the result.

        :meta private:
        """
        inputs = with_signs_of(self._costs, self._inputs(groundings, self.vocabulary, looks=True))
        return Scene(self._rules, self.vocabulary, inputs, self.semantics, self.p)

    def with_semantics(self, semantics: str | Semantics, p: float | None = None) -> KnowledgeBase:
        """The same rules and the very same groundings, under another semantics."""
        other = KnowledgeBase(semantics=semantics, p=self._p if p is None else p)
        other._adopt(self._rules, self._weights, self._costs, self.vocabulary)
        return other._sharing(self)

    def __add__(self, other: KnowledgeBase) -> KnowledgeBase:
        """The rules of both. A name that is taken gets a suffix: ``rows``, ``rows_2``."""
        if not isinstance(other, KnowledgeBase):
            return NotImplemented
        rules, weights, costs = dict(self._rules), dict(self._weights), dict(self._costs)
        for name, rule in other._rules.items():
            suffixed = (f"{name}_{number}" for number in itertools.count(2))
            free = (new for new in suffixed if new not in rules and new not in other._rules)
            new = next(free) if name in rules else name
            rules[new] = rule
            if name in other._weights:
                weights[new] = other._weights[name]
            if name in other._costs:
                costs[new] = other._costs[name]
        semantics = _agreed("semantics", self._semantics, other._semantics)
        both = KnowledgeBase(semantics=semantics, p=_agreed("p", self._p, other._p))
        vocabulary = Vocabulary({}, bases=[self.vocabulary, other.vocabulary])
        both._adopt(rules, weights, costs, vocabulary)
        return both._sharing(other)._sharing(self)

    def __radd__(self, zero: int) -> KnowledgeBase:
        """So that ``sum`` works."""
        return self if isinstance(zero, int) and zero == 0 else NotImplemented

    def __str__(self) -> str:
        declarations = self.vocabulary.declarations
        return write_rules(
            self._rules, self._weights, self._costs, declarations, self._semantics, self._p
        )

    @override
    def extra_repr(self) -> str:
        return f"{len(self._rules)} rule(s), semantics={self.semantics!r}, p={self.p:g}"

    def _sharing(self, other: KnowledgeBase) -> Self:
        kept = stored_in(self.groundings)
        for stored in stored_in(other.groundings).values():
            mine = kept.get(stored.name, stored)
            if mine.source is not stored.source or mine.reading != stored.reading:
                raise ValueError(f"the knowledge bases keep different groundings of {stored.name}")
            self.groundings[_key(stored.name)] = stored
        self._placement, self.training = other._placement, other.training
        self.host_sync = self.host_sync and other.host_sync
        return self

    def _inputs(
        self, groundings: Mapping[str, Any], vocabulary: Vocabulary, looks: bool = False
    ) -> Inputs:
        found = kept_and_given(self.groundings, groundings, vocabulary)
        return describe(found, vocabulary, self._placement, looks or self.host_sync)


def _key(name: str) -> str:
    """A symbol's name as that of a submodule, which may hold no dot and hide no attribute."""
    key = name.replace("%", "%25").replace(".", "%2E")
    return f"{key}%" if not key or hasattr(nn.ModuleDict(), key) else key


def _agreed[Setting](what: str, first: Setting | None, second: Setting | None) -> Setting | None:
    if first is not None and second is not None and first != second:
        raise ValueError(
            f"cannot add knowledge bases with {what} {first!r} and {second!r}; "
            "with_semantics changes one of them"
        )
    return second if first is None else first
