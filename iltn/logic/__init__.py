"""First-order logic on tensors: formulas, their semantics and groundings, and knowledge bases."""

from .constraint import Constraint, Signature
from .counts import Counts
from .factor import Factor
from .groundings import Classifier, Facts, GroundingError, Logits, LogProbs
from .knowledge import KnowledgeBase
from .networks import MLP, LearnedWeight, Similarity
from .parser import parse
from .report import Counterexample, Report, RuleReport
from .satisfaction import Satisfaction
from .scene import RuleScene, Scene, TruthTable
from .semantics import Boolean, Godel, Log, Lukasiewicz, Product, Semantics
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
    "RuleScene",
    "Satisfaction",
    "Scene",
    "Semantics",
    "Signature",
    "Similarity",
    "Term",
    "Truth",
    "TruthTable",
    "Variable",
    "exists",
    "forall",
    "paired",
    "parse",
    "variables",
]
