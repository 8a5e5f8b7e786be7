"""Search on the ground program for each sample's best valid answer."""

from .conflict import Conflict
from .explain import Event, Explanation
from .solution import Solution, Status, Way

__all__ = ["Conflict", "Event", "Explanation", "Solution", "Status", "Way"]
