"""The reasoning layer: a loop of refine, commit and halt over any knowledge base."""

from .commit import Commit
from .explain import Event, Explanation
from .halt import Halt
from .loop import Reasoner
from .losses import halting_loss, sample_horizons, trace_loss
from .problem import Problem
from .refine import GradientRefine, Refine
from .results import Solution, Status, Trace
from .schedules import exponential_schedule, linear_schedule

__all__ = [
    "Commit",
    "Event",
    "Explanation",
    "GradientRefine",
    "Halt",
    "Problem",
    "Reasoner",
    "Refine",
    "Solution",
    "Status",
    "Trace",
    "exponential_schedule",
    "halting_loss",
    "linear_schedule",
    "sample_horizons",
    "trace_loss",
]
