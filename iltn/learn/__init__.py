"""Learn rules, and their costs, from examples. What is learned is an ordinary knowledge base."""

from .acquisition import constraints
from .horn import HornRules, Matches, Prediction, Reason, horn_rules
from .rules import LearnedRules
from .stages import Training, fit_reasoner
from .weights import Fit, fit_weights

__all__ = [
    "Fit",
    "HornRules",
    "LearnedRules",
    "Matches",
    "Prediction",
    "Reason",
    "Training",
    "constraints",
    "fit_reasoner",
    "fit_weights",
    "horn_rules",
]
