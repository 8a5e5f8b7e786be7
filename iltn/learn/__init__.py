"""Learn rules, and their costs, from examples. What is learned is an ordinary knowledge base."""

from .acquisition import constraints
from .horn import HornRules, Matches, Prediction, Reason, horn_rules
from .rules import LearnedRules

__all__ = [
    "HornRules",
    "LearnedRules",
    "Matches",
    "Prediction",
    "Reason",
    "constraints",
    "horn_rules",
]
