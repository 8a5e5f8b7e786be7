"""Run a scenario on a device, and compare what it returns with what the CPU gives.

A scenario is a public function of any file in `scenarios/`. It takes a `Place`, puts its modules
and inputs there, and returns its results: tensors, numbers and text, in any lists, tuples and
dictionaries. It imports nothing but torch, NumPy and the library.

    def a_clause(on):
        kb = on(iltn.kb.clauses([[1, -2]]))
        return kb(label=on.rand(5, 2)).loss

Devices draw different noise and may break ties differently. Of such results, return what must be
the same everywhere: a shape, a score, whether a rule holds.
"""

import contextlib
import importlib
import inspect
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

CPU = torch.device("cpu")
#: The ways in which a program comes to use a device, or to have one around.
PLACEMENTS = ("moved", "default", "bystander")


class Place:
    """Where a scenario's work goes. What it draws is the same on every device."""

    def __init__(self, device, moves_modules=True):
        self.device, self._moves_modules = device, moves_modules
        self._noise = torch.Generator().manual_seed(0)

    def __call__(self, thing):
        """A module, with its layers' weights drawn anew, or a tensor or nested list, put here."""
        if not isinstance(thing, nn.Module):
            return torch.as_tensor(thing, device=self.device)
        module = thing.to(self.device) if self._moves_modules else thing
        for layer in module.modules():
            if isinstance(layer, nn.Linear | nn.Embedding | nn.RNNCellBase):
                for weights in layer.parameters():
                    weights.detach().copy_(0.3 * self.randn(*weights.shape))
        return module

    def rand(self, *shape):
        return self(self.left_on_cpu(torch.rand, shape))

    def randn(self, *shape):
        return self(self.left_on_cpu(torch.randn, shape))

    def randint(self, high, *shape):
        return self(self.left_on_cpu(torch.randint, high, shape))

    def left_on_cpu(self, factory, *arguments):
        return factory(*arguments, generator=self._noise, device=CPU)


def with_gradients(value, *inputs):
    """A value, and the gradients of its sum."""
    return value, torch.autograd.grad(
        value.sum(), inputs, retain_graph=True, materialize_grads=True
    )


def scenarios():
    """Every scenario, by its file's name and its own."""
    found = {}
    for path in sorted((Path(__file__).parent / "scenarios").glob("*.py")):
        module = importlib.import_module(f"tests.devices.scenarios.{path.stem}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                found[f"{path.stem}.{name}"] = function
    return found


def outcome(scenario, device=CPU, placement="moved"):
    """What a scenario returns, by name, with its tensors checked to be in place and brought back.

    Modules are "moved" with `.to()`, or built while the device is the "default". As a "bystander"
    the device is the default one, but the work is moved to the CPU.
    """
    target = CPU if placement == "bystander" else device
    default = contextlib.nullcontext() if placement == "moved" else device
    torch.manual_seed(0)
    with default:
        results = dict(_leaves(scenario(Place(target, placement != "default")), "result"))
    assert any(leaf is not None for leaf in results.values()), "the scenario returns nothing"
    for name, leaf in results.items():
        if isinstance(leaf, torch.Tensor):
            assert leaf.device.type == target.type, f"{name} is on {leaf.device}"
            results[name] = leaf.detach().cpu()
    return results


def _leaves(result, name):
    if isinstance(result, Mapping):
        parts = result.items()
    elif isinstance(result, list | tuple):
        parts = zip(getattr(result, "_fields", range(len(result))), result, strict=True)
    else:
        yield name, result
        return
    for key, part in parts:
        yield from _leaves(part, f"{name}[{key}]")


def assert_same(found, expected):
    assert found.keys() == expected.keys(), f"got {list(found)}, expected {list(expected)}"
    for name, leaf in expected.items():
        if isinstance(leaf, torch.Tensor | float):
            torch.testing.assert_close({name: found[name]}, {name: leaf}, rtol=1e-3, atol=1e-4)
        else:
            assert found[name] == leaf, f"{name} is {found[name]!r}, expected {leaf!r}"
