"""A formula that is asked of a knowledge base, with its free variables left open."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ..algebra.semantics import Semantics
from ..syntax.formulas import Exists, Formula, as_formula
from ..syntax.terms import Variable
from ..text import read_open_formula
from ..vocabulary import Vocabulary, naming
from .frames import Frame
from .inputs import Inputs
from .layout import Layout
from .planner import Planner
from .plans import program_for
from .reader import Reader


class TruthTable(NamedTuple):
    """The values of an open formula: ``values [*batch, *sizes]`` has an axis for each variable."""

    variables: tuple[str, ...]
    values: Tensor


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
        self.closed = Exists(tuple(free.values()), formula) if free else formula
        self.vocabulary = Vocabulary({"query": self.closed}, bases=[known])


class QueryPlan:
    """The program that gives a query's table of truths."""

    def __init__(self, query: Query, inputs: Inputs, semantics: Semantics, p: float) -> None:
        reader = Reader(Layout(query.vocabulary, inputs.specs, inputs.setting))
        reader.rule, variables = "query", query.formula.free_variables
        with naming(reader.rule):
            frame = Frame(reader.layout.sorts(query.closed))
            frame, axes = frame.bind(reader, [[variable] for variable in variables])
            value = Planner(reader, semantics, p).truth(query.formula, frame)
        table = reader.do(semantics.decode, reader.expand(value, [*reader.batch, *axes]).data)
        table = reader.unless_undefined(table, len(axes))
        self.program = program_for(list(reader.inputs.values()), [table], reader.device)
        self.tuples = reader.most_entries
