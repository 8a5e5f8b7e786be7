"""First-order logic on tensors: formulas, their semantics and groundings, and knowledge bases."""

from .algebra.semantics import Boolean, Godel, Log, Lukasiewicz, Product, Semantics
from .audit.report import Report, RuleReport
from .audit.violations import Counterexample
from .constraints.constraint import Constraint, Signature
from .constraints.counts import Counts
from .constraints.factor import Factor
from .engine.query import TruthTable
from .groundings import Classifier, Facts, GroundingError, Logits, LogProbs
from .knowledge import KnowledgeBase
from .networks import MLP, LearnedCost, LearnedWeight, Similarity
from .parser import parse
from .satisfaction import Satisfaction
from .syntax.formulas import (
    And,
    Atom,
    Compare,
    Exists,
    Forall,
    Formula,
    Iff,
    Implies,
    Not,
    Or,
    Predicate,
    Quantified,
    Truth,
)
from .syntax.quantifiers import (
    Counting,
    at_least,
    at_most,
    between,
    exactly,
    exists,
    forall,
    paired,
)
from .syntax.terms import Constant, Domain, Function, Term, Variable, variables
from .syntax.tokens import ParseError

__all__ = [
    "MLP",
    "And",
    "Atom",
    "Boolean",
    "Classifier",
    "Compare",
    "Constant",
    "Constraint",
    "Counterexample",
    "Counting",
    "Counts",
    "Domain",
    "Exists",
    "Factor",
    "Facts",
    "Forall",
    "Formula",
    "Function",
    "Godel",
    "GroundingError",
    "Iff",
    "Implies",
    "KnowledgeBase",
    "LearnedCost",
    "LearnedWeight",
    "Log",
    "LogProbs",
    "Logits",
    "Lukasiewicz",
    "Not",
    "Or",
    "ParseError",
    "Predicate",
    "Product",
    "Quantified",
    "Report",
    "RuleReport",
    "Satisfaction",
    "Semantics",
    "Signature",
    "Similarity",
    "Term",
    "Truth",
    "TruthTable",
    "Variable",
    "at_least",
    "at_most",
    "between",
    "exactly",
    "exists",
    "forall",
    "paired",
    "parse",
    "variables",
]
