"""The reasoning layer: a loop of refine, commit and halt over any knowledge base."""

from .commit import Commit
from .halt import Halt
from .learned import LearnedRefine
from .losses import halting_loss, sample_horizons, trace_loss
from .module import Reasoner
from .problem import Problem
from .refine import GradientRefine, Refine
from .schedules import exponential_schedule, linear_schedule
from .trace import Trace

__all__ = [
    "Commit",
    "GradientRefine",
    "Halt",
    "LearnedRefine",
    "Problem",
    "Reasoner",
    "Refine",
    "Trace",
    "exponential_schedule",
    "halting_loss",
    "linear_schedule",
    "sample_horizons",
    "trace_loss",
]
