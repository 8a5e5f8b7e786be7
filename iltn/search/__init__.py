"""Search on the ground program for each sample's best valid answer."""

from .explain import Event, Explanation
from .solution import Solution, Status, Way

__all__ = ["Event", "Explanation", "Solution", "Status", "Way"]
