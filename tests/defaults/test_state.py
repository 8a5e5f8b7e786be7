"""Knowledge bases and reasoners save, copy, move and share as any module does."""

import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import iltn
from tests.defaults.problems import Lookup

KNOWN = """
    domain Person = {ann, bob, cy}
    predicate knows(Person, Person)
    predicate p(Person)
    forall x, y where knows(x, y): p(x) -> p(y)
    p(host)
"""
CAGES = iltn.kb.pack_cages(3, [[("+", 5, [(0, 0), (0, 1)])]])[0]


def users_own():
    allowed = torch.arange(27, device="cpu").view(3, 3, 3) % 2 == 0
    return iltn.KnowledgeBase(Lookup(iltn.Signature("x", (3, 3), True), [[0, 1, 2]], allowed))


def kept(tuples, host):
    return iltn.parse(KNOWN).ground(knows=iltn.Facts(tuples), host=host)


MODELS = {
    "facts": (lambda: kept([("ann", "bob")], 0), (3,)),
    "weights": (lambda: iltn.parse("some [learned weight=2]: exists x: p(x)\n~p(0)"), (3,)),
    "counts": (lambda: iltn.kb.exactly(2, [range(4)]) + iltn.kb.hierarchy([(0, 1)]), (4,)),
    "sudoku": (lambda: iltn.kb.sudoku(4, "hard"), (4, 4, 4)),
    "kenken": (lambda: iltn.kb.kenken(3).ground(cages=CAGES.clone()), (3, 3, 3)),
    "equation": (lambda: iltn.kb.linear_equation([(1, [0, 1]), (1, [0])], 13), (2, 10)),
    "table": (lambda: iltn.kb.table([[0, 1]], [(0, 1), (2, 2)], 3), (2, 3)),
    "soft": (lambda: iltn.parse("[learned soft=1]: at most 1 x: p(x)\n[soft=2]: p(0)"), (3,)),
    "tags": (lambda: iltn.kb.tagging(["O", "B", "I"]), (5, 3)),
    "factor": (users_own, (3, 3)),
}


@pytest.fixture(params=MODELS)
def model(request):
    rules, shape = MODELS[request.param]
    return lambda: iltn.Reasoner(rules()).eval(), torch.randn(2, *shape)


def results(reasoner, logits):
    (name,) = reasoner.kb.open_predicates
    world = {name: iltn.Logits(logits)}
    return {
        "loss": reasoner.kb(**world).loss,
        "audit": reasoner.kb.check(**world).ok,
        "trace": reasoner(logits, 1),
        "answer": reasoner.solve(logits).assignment,
    }


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("tuples", [[("bob", "cy")], [(1, 2)], torch.tensor([[1, 2]])])
def test_loading_replaces_kept_facts_and_numbers_even_after_use(tuples):
    saved, used = iltn.Reasoner(kept(tuples, 1)).eval(), iltn.Reasoner(kept([(0, 2)], 0)).eval()
    logits = -torch.ones(3)
    assert results(used, logits)["answer"].tolist() == [True, False, True]
    state = through_a_file(saved.state_dict())
    assert all(isinstance(value, torch.Tensor) for value in state.values())
    used.load_state_dict(state)
    torch.testing.assert_close(results(used, logits), results(saved, logits))
    assert used.solve(logits).assignment.tolist() == [False, True, True]


def test_a_kept_tensor_that_is_changed_in_place_is_read_anew():
    kb = iltn.parse("forall x where known(x): p(x)").ground(known=torch.tensor([True, False]))
    reasoner = iltn.Reasoner(kb)
    assert reasoner.solve(-torch.ones(2)).assignment.tolist() == [True, False]
    next(kb.groundings.buffers()).logical_not_()
    assert reasoner.solve(-torch.ones(2)).assignment.tolist() == [False, True]


def test_use_leaves_nothing_in_a_pickle_and_copies_work(model):
    build, logits = model
    reasoner = build()
    fresh = len(pickle.dumps(reasoner))
    expected = results(reasoner, logits)
    assert len(pickle.dumps(reasoner)) < 1.05 * fresh
    for twin in (pickle.loads(pickle.dumps(reasoner)), copy.deepcopy(reasoner)):
        torch.testing.assert_close(results(twin, logits), expected)


@pytest.mark.parametrize("way", ["built there", "moved there", "assigned"])
def test_a_module_from_the_meta_device_is_whole_after_loading(model, way):
    build, logits = model
    trained = build()
    for parameter in trained.parameters():
        nn.init.normal_(parameter, std=0.1)
    with torch.device("cpu" if way == "moved there" else "meta"):
        empty = build()
    if way == "moved there":
        empty.to("meta")
    if way != "assigned":
        empty.to_empty(device="cpu")
    empty.load_state_dict(through_a_file(trained.state_dict()), assign=way == "assigned")
    torch.testing.assert_close(results(empty, logits), results(trained, logits))


@pytest.fixture
def hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_that_share_a_new_reasoner_get_what_one_gets(model, hasty_threads):
    build, logits = model
    shared = build()
    alone, batches = copy.deepcopy(shared), [logits, logits, logits[0], -logits]
    found = list(hasty_threads.map(lambda batch: results(shared, batch), batches))
    torch.testing.assert_close(found, [results(alone, batch) for batch in batches])


def test_threads_may_plan_more_shapes_than_are_kept(hasty_threads):
    kb = iltn.parse("forall x: p(x)", p=1)

    def is_right(size):
        p = torch.linspace(0, 1, size)
        return torch.allclose(kb(p=p).value, p.mean()) and kb.query("p(x)", p=p).values.equal(p)

    assert all(hasty_threads.map(is_right, [size for size in range(1, 300) for _ in range(2)]))


def test_what_was_compiled_is_neither_pickled_nor_stale():
    saved, used = iltn.Exact(kept([(1, 2)], 1)), iltn.Exact(kept([(0, 2)], 0))
    fresh, logits = len(pickle.dumps(used)), -torch.ones(3)
    assert used(logits).mode.tolist() == [True, False, True]
    assert len(pickle.dumps(used)) < 1.05 * fresh
    used.load_state_dict(through_a_file(saved.state_dict()))
    assert copy.deepcopy(used)(logits).mode.tolist() == [False, True, True]
    assert used(logits).mode.tolist() == [False, True, True]
