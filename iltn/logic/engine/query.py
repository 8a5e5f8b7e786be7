"""A formula that is asked of a knowledge base, with its free variables left open."""

from __future__ import annotations

from ..algebra.semantics import Semantics
from ..syntax.formulas import Exists, Formula, as_formula
from ..syntax.terms import Variable
from ..text import read_open_formula
from ..vocabulary import Vocabulary
from .inputs import Inputs
from .plans import program_for
from .scene import Scene


class Query:
    """The formula, and the rules' vocabulary with what the formula adds to it."""

    def __init__(self, formula: Formula | str, known: Vocabulary) -> None:
        if isinstance(formula, str):
            formula = read_open_formula(formula, known)
        as_formula(formula).require_within_limits()
        free = {
            node.name: (node,)
            for node in formula.walk()
            if isinstance(node, Variable) and node.name in formula.free_variables
        }
        self.formula = formula
        self.rules = {"query": Exists(tuple(free.values()), formula) if free else formula}
        self.vocabulary = Vocabulary(self.rules, bases=[known])


class QueryPlan:
    """The program that gives a query's table of truths."""

    def __init__(self, query: Query, inputs: Inputs, semantics: Semantics, p: float) -> None:
        scene = Scene(query.rules, query.vocabulary, inputs, semantics, p)
        reader = scene.reader
        table = scene.rule("query").record(query.formula)
        self.program = program_for(list(reader.inputs.values()), [table], reader.device)
        self.tuples = reader.most_entries
