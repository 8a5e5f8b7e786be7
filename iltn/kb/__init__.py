"""Plug-ins: functions that return a knowledge base. Combine them, and rule text, with ``+``."""

from .arithmetic import linear_equation
from .automata import automaton
from .cages import Cage, cages, pack_cages
from .distinct import all_different
from .grids import Tier, kenken, latin_square, sudoku
from .labels import at_least, at_most, clauses, exactly, exclusions, hierarchy
from .table import table
from .tagging import tagging

__all__ = [
    "Cage",
    "Tier",
    "all_different",
    "at_least",
    "at_most",
    "automaton",
    "cages",
    "clauses",
    "exactly",
    "exclusions",
    "hierarchy",
    "kenken",
    "latin_square",
    "linear_equation",
    "pack_cages",
    "sudoku",
    "table",
    "tagging",
]
