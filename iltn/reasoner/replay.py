"""Long runs in bounded memory. Evaluation is repeatable, so what is not kept can be run again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..logic.modes import host_may_look, in_forward_mode, is_plain_eager
from .problem import Problem
from .runs import Run

#: A run is long if it has more steps than this, and its whole trace more numbers than that.
_STEPS, _NUMBERS = 32, 1 << 17


def is_long(steps: int, start: Tensor, problem: Problem) -> bool:
    """Whether an evaluation should, and can, keep only its last step."""
    if steps <= _STEPS or not is_plain_eager() or in_forward_mode():
        return False
    own = problem.grounded
    facts = [own.truths, own.costs, *(part for parts in own.instances.values() for part in parts)]
    trained = torch.is_grad_enabled() and any(fact.requires_grad for fact in facts)
    return host_may_look(start.device) and steps * start.numel() > _NUMBERS and not trained


def long_run(
    run: Run,
    start: Tensor,
    problem: Problem,
    restored: Callable[[Tensor], Any],
    parameters: Sequence[Tensor],
) -> tuple[Any, Tensor]:
    """A trace's logits, as ``restored`` shapes ``[steps, atoms, B]``, and its logits of halting."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    start, with_gradients = start.clone(), torch.is_grad_enabled()

    def evaluate(only: int | None) -> tuple[Any, Tensor]:
        function = functools.partial(run.evaluate, problem=problem, only=only, long=True)
        with torch.set_grad_enabled(with_gradients):
            history, halts = _RunAgain.apply(function, start, *trained)  # type: ignore[no-untyped-call]
            return restored(history), halts

    last, halts = evaluate(run.steps - 1)

    @functools.lru_cache(maxsize=1)
    def replay(only: int | None) -> Any:
        history, again = evaluate(only)
        if not torch.allclose(again, halts[: len(again)], equal_nan=True):
            raise RuntimeError(
                "a long trace keeps its last step, and runs again for the others, but the reasoner "
                "has changed since: take trace.logits.clone() before changing it"
            )
        return history

    def lazy(name: str) -> LazySteps:
        return LazySteps.of(last[name][0], run.steps, lambda only: replay(only)[name])

    if isinstance(last, Tensor):
        return LazySteps.of(last[0], run.steps, replay), halts
    return {name: lazy(name) for name in last}, halts


class _RunAgain(torch.autograd.Function):
    """Evaluates and saves nothing. A backward pass, if one ever comes, evaluates again."""

    @staticmethod
    def forward(
        ctx: Any, evaluate: Callable[[Tensor], tuple[Tensor, Tensor]], *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.evaluate = evaluate
        ctx.save_for_backward(*inputs)
        return evaluate(inputs[0])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (start, *parameters), again = ctx.saved_tensors, torch.is_grad_enabled()
        with torch.enable_grad():
            start = start.view_as(start) if again and start.requires_grad else start.detach()
            results = ctx.evaluate(start.requires_grad_())
            pairs = [pair for pair in zip(results, upstream, strict=True) if pair[0].requires_grad]
        outputs, weights = zip(*pairs, strict=True)
        inputs = [start, *parameters]
        return None, *torch.autograd.grad(
            outputs, inputs, weights, create_graph=again, allow_unused=True
        )


class LazySteps(Tensor):
    """A tensor ``[steps, ...]`` of which only the last step is stored.

    Indexing one earlier step runs the loop up to there. Any other use runs it and keeps all steps.
    """

    _last: Tensor
    _replay: Callable[[int | None], Tensor]

    @classmethod
    def of(cls, last: Tensor, steps: int, replay: Callable[[int | None], Tensor]) -> LazySteps:
        """``replay`` gives ``[1, ...]`` for one step, or all of them for ``None``."""
        lazy = last.expand(steps, *last.shape).as_subclass(cls)
        lazy._last, lazy._replay = last, replay
        return lazy

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _DESCRIPTIONS:
            return Tensor.__torch_function__(func, (), args, kwargs)  # type: ignore[no-untyped-call]
        if func is Tensor.detach:
            (lazy,) = args
            return cls.of(lazy._last.detach(), len(lazy), lambda step: lazy._replay(step).detach())
        if func is Tensor.__getitem__ and isinstance(lazy := args[0], cls):
            first, *rest = args[1] if isinstance(args[1], tuple) and args[1] else [args[1]]
            if type(first) is int and -len(lazy) <= first < len(lazy):
                step = first % len(lazy)
                return (lazy._last if step == len(lazy) - 1 else lazy._replay(step)[0])[tuple(rest)]
        return func(*_whole(args), **{key: _whole(value) for key, value in (kwargs or {}).items()})


def _whole(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_whole, value))
    return value._replay(None) if isinstance(value, LazySteps) else value


_DESCRIPTIONS = {
    Tensor.__len__,
    Tensor.size,
    Tensor.dim,
    Tensor.numel,
    Tensor.is_floating_point,
} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "requires_grad")
}
