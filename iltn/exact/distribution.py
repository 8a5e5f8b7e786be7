"""The distribution over valid answers, with tensors shaped and named as the caller's logits are."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution
from typing_extensions import override

from ..ground.batch import Batch
from ..logic import Signature
from ..logic.devices import moved_to
from ..logic.modes import host_may_look, register_container
from .inference import Inference


class TopK(NamedTuple):
    """The likeliest valid answers, best first."""

    answers: Any
    """``[k, *batch, ...]``, each like :attr:`AnswerDistribution.mode`."""
    log_probs: Tensor
    """``[k, *batch]``. It is ``-inf`` past the last valid answer, if there are fewer than ``k``."""


# DistributedDataParallel finds the tensors in what a module returns only if it is a dataclass.
@dataclass(init=False, repr=False, eq=False)
class AnswerDistribution(Distribution):
    """What :class:`~iltn.Exact` returns. Each quantity is worked out when it is asked for.

    An *answer* has the index of a value for each variable of a one-of predicate, and a Boolean for
    each atom of any other. It is a dictionary by predicate if the logits were one. Its probability
    is zero if it breaks a hard rule, and otherwise in proportion to ``exp(logits - costs)``.
    """

    arg_constraints = {}  # noqa: RUF012
    _inputs: tuple[Tensor, Tensor]

    def __init__(self, batch: Batch, inference: Inference, unread: Tensor | None) -> None:
        self._batch, self._inference, self._unread = batch, inference, unread
        self._inputs = inference.logits, inference.costs
        first, *others = batch.atoms.signatures.values()
        event = () if others else first.shape[: len(first.shape) - first.one_of]
        super().__init__(torch.Size(batch.shape), torch.Size(event), validate_args=False)

    @property
    def log_satisfaction(self) -> Tensor:
        """``[*batch]``: ``log E[hard rules hold * exp(-costs)]`` under the logits alone.

        Its negative is the semantic loss. It is ``-inf`` where no answer is valid.
        """
        return self._batch.unflatten(self._inference.log_total())

    @property
    def marginals(self) -> Any:
        """Each atom's probability, shaped like the logits. All are 0 where no answer is valid."""
        return self._batch.restore(self._batch.atoms.unpack(self._inference.marginals()))

    @property
    @override
    def mode(self) -> Any:
        """The likeliest valid answer, ``[*batch, ...]``."""
        return self._batch.restore(self._batch.atoms.answer(self._inference.best().truths))

    @override
    def entropy(self) -> Tensor:
        """``[*batch]``, in nats."""
        return self._batch.unflatten(self._inference.entropy())

    @override
    def log_prob(self, value: Any) -> Tensor:
        """The log-probability ``[..., *batch]`` of answers ``[..., *batch, ...]``.

        A one-of predicate may also come as a table of Booleans or floats, shaped like its logits.
        """
        signatures = self._batch.atoms.signatures
        named = value if isinstance(value, Mapping) else dict.fromkeys(list(signatures)[:1], value)
        if named.keys() != signatures.keys():
            got = list(value) if isinstance(value, Mapping) else "one tensor"
            raise ValueError(f"an answer is a dictionary with {list(signatures)}, got {got}")
        tensors = {name: _on(self._batch.device, named[name]) for name in signatures}
        tables = [as_table(signatures[name], tensor) for name, tensor in tensors.items()]
        shape = self._broadcast([table.shape[:-1] for table in tables])
        # The axes that the batch lacks, or has only one sample along, go first.
        padded = (1,) * (len(shape) - len(self.batch_shape)) + tuple(self.batch_shape)
        first = [axis for axis, size in enumerate(padded) if size == 1]
        order = first + [axis for axis in range(len(shape)) if axis not in first]
        count = math.prod([shape[axis] for axis in first])
        joined = torch.cat([table.expand(*shape, -1) for table in tables], -1).permute(*order, -1)
        answers = joined.reshape(count, self._batch.size, joined.shape[-1]).mT.contiguous()
        log_probs = self._inference.log_prob(answers)
        for name, tensor in tensors.items():
            if signatures[name].one_of:
                log_probs = log_probs.masked_fill(self._lacking(name, tensor, answers), -math.inf)
        log_probs = log_probs.reshape([shape[axis] for axis in order])
        return log_probs.permute([order.index(axis) for axis in range(len(shape))])

    @override
    def sample(
        self, sample_shape: Sequence[int] = (), generator: torch.Generator | None = None
    ) -> Any:
        """Independent valid answers, ``[*sample_shape, *batch, ...]``."""
        shape = tuple(sample_shape)
        answers = self._batch.atoms.answer(self._inference.sample(math.prod(shape), generator))
        shaped = {name: own.reshape((*shape, *own.shape[1:])) for name, own in answers.items()}
        return self._batch.restore(shaped, len(shape))

    def topk(self, k: int) -> TopK:
        """The ``k`` likeliest valid answers, and their log-probabilities, which have gradients."""
        if operator.index(k) < 1:
            raise ValueError(f"k must be at least 1, got {k}")
        truths, scores = self._inference.top(k)
        log_probs = self._inference.log_prob(truths).masked_fill(scores == -math.inf, -math.inf)
        answers = self._batch.restore(self._batch.atoms.answer(truths), 1)
        return TopK(answers, self._batch.unflatten(log_probs, 1))

    @override
    def __repr__(self) -> str:
        return (
            f"AnswerDistribution(batch_shape={list(self.batch_shape)}, {self._inference.circuit})"
        )

    def _broadcast(self, shapes: list[torch.Size]) -> tuple[int, ...]:
        rank = max([len(shape) for shape in (self.batch_shape, *shapes)])
        padded = [
            (1,) * (rank - len(shape)) + tuple(shape) for shape in (self.batch_shape, *shapes)
        ]
        result = [0 if 0 in sizes else max(sizes) for sizes in zip(*padded, strict=True)]
        if any(size not in (1, result[axis]) for own in padded for axis, size in enumerate(own)):
            raise ValueError(
                f"answers with the batch shapes {[list(shape) for shape in shapes]} do not fit "
                f"logits with the batch shape {list(self.batch_shape)}"
            )
        return tuple(result)

    def _lacking(self, name: str, original: Tensor, answers: Tensor) -> Tensor:
        """``[n, B]``: where a variable that the rules read has no value, or several."""
        (start, end), values = (
            self._batch.atoms.spans[name],
            self._batch.atoms.signatures[name].shape[-1],
        )
        table = answers[:, start:end].unflatten(1, ((end - start) // values, values))
        lacking: Tensor = table.sum(2, dtype=torch.int32) != 1
        if self._unread is not None:
            lacking = lacking & ~self._unread[start:end:values]
        if _is_index(original) and host_may_look(answers.device) and lacking.any():
            _, variable, sample = lacking.nonzero()[0].tolist()
            raise ValueError(
                f"the values of {name} are 0 to {values - 1}, but variable {variable} of sample "
                f"{sample} has another. Only padding, which guards keep from every rule, may"
            )
        return lacking.any(1)


def _rebuilt(inputs: Iterable[Tensor], original: AnswerDistribution) -> AnswerDistribution:
    logits, costs = inputs
    if isinstance(logits, Tensor) and logits.dim() > 2:
        raise ValueError(
            "a function under vmap cannot return a distribution: return what you need of it, "
            "such as its marginals"
        )
    inference = original._inference.reading(logits, costs)
    return AnswerDistribution(original._batch, inference, original._unread)


register_container(AnswerDistribution, lambda own: (list(own._inputs), own), _rebuilt)


def _on(device: torch.device, answer: Any) -> Tensor:
    tensor = answer if isinstance(answer, Tensor) else torch.as_tensor(answer, device="cpu")
    return moved_to(device, tensor)


def _is_index(tensor: Tensor) -> bool:
    return not tensor.is_floating_point() and tensor.dtype != torch.bool


def as_table(signature: Signature, answer: Tensor) -> Tensor:
    """Booleans ``[..., atoms]``."""
    indexed = signature.one_of and _is_index(answer)
    shape = signature.shape[: len(signature.shape) - indexed]
    leading = answer.dim() - len(shape)
    if leading < 0 or tuple(answer.shape[leading:]) != shape:
        sizes = ", ".join(["...", *map(str, shape)])
        kind = "indices" if indexed else "truths"
        raise ValueError(
            f"an answer's {kind} for {signature.name} must have shape [{sizes}], "
            f"got {list(answer.shape)}"
        )
    if indexed:
        answer = answer[..., None] == torch.arange(signature.shape[-1], device=answer.device)
    elif answer.dtype != torch.bool:
        answer = answer > 0.5
    return answer.reshape((*answer.shape[:leading], signature.atoms))
