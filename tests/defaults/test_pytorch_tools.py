"""DDP, autocast, reduced matrix precision, compile and export need no special step."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import iltn
from tests.defaults.problems import Lookup

CAGES = iltn.kb.pack_cages(3, [[("*", 6, [(0, 0), (0, 1), (1, 1)])]])[0]
X = iltn.Signature("x", (3, 3), one_of=True)
SOFT = "forall a: at most 2 b: x(a, b)\n[learned soft=1]: forall a: x(a, 0) -> x(a, 1)"
RULES = {
    "text": (lambda: iltn.parse("forall a: exists b where a != b: x(a, b) & ~x(b, a)"), (3, 3)),
    "soft": (lambda: iltn.parse(SOFT), (3, 4)),
    "tags": (lambda: iltn.kb.tagging(["O", "B", "I"], predicate="x"), (5, 3)),
    "count": (lambda: iltn.kb.exactly(3, [range(8)], predicate="x"), (8,)),
    "sudoku": (lambda: iltn.kb.sudoku(4, "hard", predicate="x"), (4, 4, 4)),
    "kenken": (lambda: iltn.kb.kenken(3, predicate="x").ground(cages=CAGES), (3, 3, 3)),
    "equation": (lambda: iltn.kb.linear_equation([(1, [0]), (1, [1])], 9, predicate="x"), (2, 10)),
    "factor": (
        lambda: iltn.KnowledgeBase(Lookup(X, [[0, 1, 2]], torch.rand(3, 3, 3) < 0.5)),
        (3, 3),
    ),
}


class Model(nn.Module):
    """The rules as a loss and as a layer."""

    def __init__(self, kb):
        super().__init__()
        self.reasoner = iltn.Reasoner(kb).eval()

    def forward(self, logits):
        return self.reasoner.kb(x=iltn.Logits(logits)).loss, self.reasoner.step(logits)


class Trained(nn.Module):
    def __init__(self, build, use):
        super().__init__()
        rules = iltn.parse("firm [learned weight=2]: x(0) -> x(1)\nx(1) | x(2)")
        rules += iltn.parse("[learned soft=1]: at most 1 i: x(i)")
        self.network, self.reasoner, self.use = nn.Linear(3, 3), build(rules), use

    def forward(self, features):
        return self.use(self.reasoner, self.network(features))


@pytest.mark.parametrize("build", [iltn.Reasoner, iltn.Reasoner.paper])
@pytest.mark.parametrize(
    "use",
    [
        lambda reasoner, z: iltn.trace_loss(reasoner(z, 2), torch.ones(4, 3)),
        lambda reasoner, z: iltn.trace_loss(reasoner(z, 2, checkpoint=True), torch.ones(4, 3)),
        lambda reasoner, z: reasoner(z, 2).logits[-1].sigmoid().mean(),
        lambda reasoner, z: reasoner.step(z).sigmoid().mean(),
    ],
    ids=["trace loss", "checkpointed", "own loss", "step"],
)
def test_ddp_trains_with_any_loss_on_the_beliefs(group_of_one, build, use):
    model, features = Trained(build, use), torch.randn(4, 3)

    def gradients(module):
        model.zero_grad()
        torch.manual_seed(0)
        module(features).backward()
        return model.network.weight.grad.clone()

    expected, shared = gradients(model), nn.parallel.DistributedDataParallel(model)
    for _ in range(2):  # A parameter that the first pass left out fails the second.
        torch.testing.assert_close(gradients(shared), expected)


def test_ddp_trains_through_the_distribution(group_of_one):
    model = Trained(iltn.Exact, lambda exact, logits: -exact(logits).log_satisfaction.mean())
    shared = nn.parallel.DistributedDataParallel(model)
    for _ in range(2):
        shared(torch.randn(4, 3)).backward()
    assert model.network.weight.grad.any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", RULES)
def test_autocast_changes_no_value_gradient_or_verdict(name, dtype):
    rules, shape = RULES[name]
    model, logits = Model(rules()), torch.randn(3, *shape, requires_grad=True)
    kb, world = model.reasoner.kb, {"x": iltn.Logits(logits)}

    def run(enabled):
        with torch.autocast("cpu", dtype, enabled=enabled):
            values = [*model(logits), kb.with_semantics("log")(**world).loss]
            values += [model.reasoner(logits, 2).logits, iltn.Exact(kb)(logits).marginals]
            verdicts = kb.check(**world).ok, model.reasoner.solve(logits).assignment
        total = sum(value.sigmoid().sum() for value in values)
        return values, verdicts, torch.autograd.grad(total, logits)

    torch.testing.assert_close(run(True), run(False))


class TensorFloat32(TorchDispatchMode):
    """As a GPU may: products of float32 matrices keep ten bits of each operand's mantissa."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.overloadpacket.__name__
        if name in ("mm", "bmm", "addmm", "baddbmm") and arguments[-1].dtype == torch.float32:
            cut = [(x.view(torch.int32) & -(2**13)).view(torch.float32) for x in arguments[-2:]]
            arguments = (*arguments[:-2], *cut)
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("rounding", [TensorFloat32, lambda: torch.autocast("cpu", torch.bfloat16)])
def test_counting_stays_exact_past_what_reduced_precision_holds(rounding):
    kb = iltn.parse("""
        paths: forall x, y, z: a(x, y) & b(y, z) -> c(x, z)
        guarded: forall x, y, z where a(x, y) & b(y, z) & c(x, z): half(x)
    """)
    a, b, c = torch.rand(7, 5001) < 0.95, torch.rand(5001, 7) < 0.95, torch.rand(7, 7) < 0.5
    world = {"a": a, "b": b, "c": c, "half": torch.arange(7) % 2 == 0}
    paths, many = a.long() @ b.long(), iltn.kb.exactly(2051, [range(2052)])
    labels = torch.arange(2052) < torch.tensor([2050, 2051, 2052])[:, None]
    with rounding():
        report, counted = kb.check(**world), many.holds(label=labels)
        solved = iltn.Reasoner(many).solve(torch.where(labels, torch.inf, -torch.inf)).solved
    assert report["paths"].violations == paths[~c].sum()
    assert report["guarded"].violations == (paths * c)[1::2].sum()
    assert counted.tolist() == solved.tolist() == [False, True, False]


def counting_graphs(graphs):
    torch.compiler.reset()

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    return backend


@pytest.mark.parametrize("name", ["soft", "factor"])
def test_one_compiled_graph_takes_every_batch_size(name):
    rules, shape = RULES[name]
    model, graphs = Model(rules()), []
    compiled = torch.compile(model, fullgraph=True, backend=counting_graphs(graphs))
    for batch in (5, 6, 7, 12):
        logits = torch.randn(batch, *shape)
        torch.testing.assert_close(compiled(logits), model(logits), atol=1e-4, rtol=1e-4)
    assert len(graphs) <= 2  # The first has its sizes fixed.


def test_one_compiled_graph_takes_every_number_of_rows():
    kb = iltn.parse("forall (x, y) where y >= 0: label(x, y)", semantics="log")
    kb, graphs = kb.ground(label=iltn.Classifier(nn.Linear(2, 3))), []
    compiled = torch.compile(kb, fullgraph=True, backend=counting_graphs(graphs))
    for rows in (5, 6, 7, 12):
        batch = {"x": torch.randn(rows, 2), "y": torch.randint(-1, 3, (rows,))}
        torch.testing.assert_close(compiled(**batch).loss, kb(**batch).loss)
    assert len(graphs) <= 2


@pytest.mark.parametrize("name", ["text", "soft", "tags", "count", "equation", "factor"])
def test_an_export_takes_every_batch_size_and_leaves_the_model_working(name):
    rules, shape = RULES[name]
    model, batch = Model(rules()), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (torch.randn(5, *shape),), dynamic_shapes=(batch,))
    for logits in (torch.randn(2, *shape), torch.randn(9, *shape)):
        torch.testing.assert_close(program.module()(logits), model(logits), atol=1e-4, rtol=1e-4)
