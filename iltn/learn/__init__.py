"""Learn rules, and their costs, from examples. What is learned is an ordinary knowledge base."""

from .acquisition import constraints
from .horn import HornRules, Matches, Prediction, Reason, horn_rules
from .rules import LearnedRules
from .weights import Fit, fit_weights

__all__ = [
    "Fit",
    "HornRules",
    "LearnedRules",
    "Matches",
    "Prediction",
    "Reason",
    "constraints",
    "fit_weights",
    "horn_rules",
]
