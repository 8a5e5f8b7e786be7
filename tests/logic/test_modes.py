"""One test for each private part of torch that the library uses, since any release may move it."""

import ast
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import iltn
from iltn.logic import modes

CPU, ONES = torch.device("cpu"), torch.ones(2)


def seen_under(transform, question):
    answers = []

    def function(x):
        answers.append(question())
        return x.sum()

    transform(function)(ONES)
    return answers[0]


def test_the_stack_of_transforms_tells_vmap_from_the_others():
    def may_look():
        return modes.host_may_look(CPU)

    assert may_look()
    assert seen_under(torch.func.grad, may_look)
    assert not seen_under(torch.vmap, may_look)
    assert not seen_under(lambda f: torch.vmap(torch.func.grad(f)), may_look)


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.jacfwd])
def test_each_transform_is_noticed(transform):
    assert seen_under(transform, modes.is_transformed)
    assert not modes.is_transformed()


def test_forward_mode_is_noticed():
    with forward_ad.dual_level():
        assert modes.in_forward_mode()
    assert not modes.in_forward_mode()


def ordinary(factory, *arguments):
    with modes.ordinary_tensors():
        return factory(*arguments)


def test_an_ordinary_tensor_escapes_transforms_and_other_modes():
    assert seen_under(torch.func.grad, lambda: ordinary(torch.ones, 2)).numpy().tolist() == [1, 1]
    with torch.inference_mode(), torch.device("meta"):
        made = ordinary(torch.ones, 2)
    assert made.is_cpu
    assert not made.is_inference()


def test_an_ordinary_tensor_has_contents_during_an_export():
    class Doubles(nn.Module):
        def forward(self, x):
            return x * ordinary(lambda: int(torch.ones(2).numpy().sum()))

    assert torch.export.export(Doubles(), (ONES,), strict=False).module()(ONES).tolist() == [2, 2]


def test_a_registered_container_passes_through_vmap():
    kb = iltn.parse("a")
    assert torch.vmap(lambda a: kb(a=a))(ONES / 4).loss.tolist() == [0.75, 0.75]


def test_the_compiler_runs_a_marked_function_once_instead_of_tracing_it():
    calls = []

    @modes.run_while_compiling
    def untraceable():
        calls.append(None)
        return len(Path(__file__).suffix)

    compiled = torch.compile(lambda x: x * untraceable(), fullgraph=True, backend="eager")
    assert [compiled(ONES).tolist() for _ in range(2)] == [[3, 3]] * 2
    assert len(calls) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_open_size_is_told_from_a_fixed_one_and_can_be_pinned(dynamic):
    def function(x, p):
        size = x.shape[0]
        is_open = modes.is_symbolic(size)
        return x * is_open + as_constant(modes.pinned(size), modes.pinned(p))

    @modes.run_while_compiling
    def as_constant(size, p):
        return size + int(2 * p)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=dynamic, backend="eager")
    for size, p in [(3, 0.5), (4, 1.5)]:
        assert compiled(torch.ones(size), p)[0] == dynamic + size + 2 * p


def test_a_function_that_runs_while_compiling_gets_each_object_by_reference():
    class Box(modes.Referable):
        def __init__(self, number):
            self.number = number

    @modes.run_while_compiling
    def content(reference):
        return modes.referred(reference).number

    compiled = torch.compile(
        lambda x, box: x * content(box.reference()), fullgraph=True, backend="eager"
    )
    assert [compiled(ONES, Box(number))[0] for number in (2, 3)] == [2, 3]


def test_constants_outlive_to_empty():
    module = modes.KeepsConstants()
    module.register_buffer("constant", torch.arange(1000), persistent=False)
    parent = nn.Sequential(module).to("meta")
    assert module.constant.is_meta
    parent.to_empty(device="cpu")
    assert torch.equal(module.constant, torch.arange(1000))


def private_uses(source):
    """The dotted names that start at torch and have a private or experimental part."""
    tree = ast.parse(source)
    names = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None)
            names += [f"{package}.{a.name}" if package else a.name for a in node.names]
    return {
        name
        for name in names
        if name.startswith(("torch.", "nn.", "forward_ad.")) and "(" not in name
        for part in name.split(".")
        if part == "experimental" or (part.startswith("_") and not part.endswith("__"))
    }


def test_no_other_file_uses_a_private_part_of_torch():
    found = {
        path.name: uses
        for path in Path(iltn.__file__).parent.rglob("*.py")
        if (uses := private_uses(path.read_text(encoding="utf-8")))
    }
    assert found.keys() == {"modes.py"}, found
