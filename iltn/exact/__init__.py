"""Exact inference: the ground program compiled to a circuit, and the distribution that it gives."""

from .budget import TooWideError

__all__ = ["TooWideError"]
