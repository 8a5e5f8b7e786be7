"""Each plug-in as a loss, an audit, a layer and a search."""

import torch

import iltn
from iltn import kb as plugins
from tests.devices.harness import with_gradients


def _every_use(on, kb, shape, given=None, predicate="value"):
    given, reasoner = given or {}, on(iltn.Reasoner(kb)).eval()
    logits = on.randn(2, *shape).requires_grad_()
    world = {predicate: iltn.Logits(logits), **given}
    losses = [kb.with_semantics(s)(**world).loss for s in ("product", "log", "godel")]
    beliefs = reasoner.step(logits, given).sigmoid()
    solution = reasoner.solve(logits, given)
    assert solution.optimal.all()
    return {
        "losses": with_gradients(torch.stack(losses), logits),
        "violations": [rule.violations for rule in kb.check(**world).rules.values()],
        "layer": with_gradients(beliefs.square(), logits),
        "answer": solution.assignment,
        "holds": kb.holds(**{predicate: solution.truths}, **given),
    }


def clauses_and_hierarchies(on):
    kb = plugins.clauses([[1, -2], [2, 3, -4], [-1, -3]]) + plugins.hierarchy([(4, 0), (5, 4)])
    return _every_use(on, kb + plugins.exclusions([[1, 4, 5]]), (6,), predicate="label")


def counts(on):
    kb = plugins.exactly(2, [range(5)]) + plugins.at_least(3, [range(3, 8), [0, 1, 2, 7]])
    return _every_use(on, kb + plugins.at_most(3, [range(4, 8)]), (8,), predicate="label")


def a_count_over_one_of_values(on):
    text = "exactly 2 of {value(0, 0), value(0, 1), ~value(1, 2), value(2, 0)}"
    return _every_use(on, iltn.parse(f"predicate value(3, one of 3)\n{text}"), (3, 3))


def all_different_and_tables(on):
    kb = plugins.all_different([[0, 1, 2]], 3) + plugins.table([[2, 3]], [(0, 1), (2, 2)], 3)
    return _every_use(on, kb, (4, 3))


def equations(on):
    kb = plugins.linear_equation([(1, [0, 1]), (1, [2, 0])], "sum", base=4)
    fixed = plugins.linear_equation([(1, [1]), (-1, [3])], 1, base=4)
    return _every_use(on, kb + fixed, (4, 4), {"sum": [9, 13]}, "digit")


def tagging_with_lengths(on):
    kb = plugins.tagging(["O", "B-x", "I-x", "E-x", "S-x"], length="n")
    return _every_use(on, kb, (7, 5), {"n": [7, 4]}, "tag")


def an_automaton_with_a_mask(on):
    kb = plugins.automaton([(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)], 2, accepting=[1], mask="m")
    return _every_use(on, kb, (4, 2), {"m": [[1, 0, 1, 1], [0, 1, 1, 0]]})


def latin_squares(on):
    return _every_use(on, plugins.latin_square(3), (3, 3, 3))


def cages_left_on_the_cpu(on):
    puzzle = [("+", 5, [(0, 0), (0, 1)]), ("*", 6, [(1, 1), (2, 1), (2, 2)])]
    cages = plugins.pack_cages(3, [puzzle, [("/", 2, [(0, 0), (1, 0)])]]).cpu()
    return _every_use(on, plugins.kenken(3, "moderate"), (3, 3, 3), {"cages": cages})


def sudoku_strategies(on):
    reasoner = on(iltn.Reasoner(plugins.sudoku(4, "hard"))).eval()
    clues = on([[0, -1, -1, 3], [-1, -1, 0, -1], [-1, 0, -1, -1], [3, -1, 1, 0]])[..., None]
    logits = torch.where((clues < 0) | (clues == on([0, 1, 2, 3])), on.randn(4, 4, 4), -torch.inf)
    unsure = iltn.Logits(on.randn(2, 4, 4, 4))
    return (
        [reasoner.kb.with_semantics(s)(value=unsure).loss for s in ("product", "log")],
        reasoner.kb.holds(value=unsure),
        reasoner.step(logits).exp(),
        reasoner.solve(logits, guess=False).assignment,
    )


class _Apart(iltn.Factor):
    def __init__(self, signature, pairs):
        super().__init__(signature, pairs)
        slots = torch.arange(self.values)
        self.register_buffer("allowed", slots[None, :] >= slots[:, None], persistent=False)

    def satisfaction(self, beliefs):
        first, second = beliefs.unbind(-2)
        return (first @ self.allowed.to(beliefs.dtype) * second).sum(-1)


def a_factor_of_the_users_own(on):
    rule = _Apart(iltn.Signature("value", (3, 4), one_of=True), [(0, 1), (1, 2), (2, 2)])
    return _every_use(on, iltn.KnowledgeBase({"rising": rule}), (3, 4))


def counting_rules_that_were_never_moved(on):
    with torch.device("cpu"):
        kb = iltn.parse("predicate on(4)\nexactly 1 of {on(0), on(1)}") + plugins.clauses([[1, -2]])
    world = {"on": on.rand(3, 4), "label": on.rand(3, 2)}
    return kb(**world).loss, kb.holds(**world), kb.check(**world).ok
