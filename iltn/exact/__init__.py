"""Exact inference: the ground program compiled to a circuit, and the distribution that it gives."""

from .budget import TooWideError
from .distribution import AnswerDistribution, TopK
from .module import Exact

__all__ = ["AnswerDistribution", "Exact", "TooWideError", "TopK"]
