"""A first stage that is learned: a small recurrent network on the ground program."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, silu
from typing_extensions import override

from ..ground.graph import KINDS, Rows
from ..logic.constraints.incidence import Incidence
from ..logic.modes import is_plain_eager
from .problem import Problem

#: The network is shown logits up to this size.
_LARGEST_LOGIT = 12.0
#: How many numbers describe an atom's belief.
_FEATURES = 4
#: The weight in a row's sum of a number that belief does not weigh.
_EVEN_WEIGHT = 0.3


class LearnedRefine(nn.Module):
    """Unit propagation, and then a step of a small recurrent network on the ground program.

    >>> import iltn
    >>> reasoner = iltn.Reasoner(iltn.kb.latin_square(4), refine=LearnedRefine()).eval()
    >>> trace = reasoner(torch.zeros(4, 4, 4), steps=1024)
    >>> bool(reasoner.decode(trace.logits[-1])[1])
    True

    Each undecided atom keeps a vector, and each ground constraint a shorter one. A constraint sums
    the vectors of its literals, and answers them all. An atom's next logit is the mean of its last
    one and its evidence, plus the rules' fixed messages, plus a learned term, which starts as zero.
    Nothing tells the network a position or a size, so one stage serves any rules. Plug-ins with
    their own algorithm reach it through their messages. :func:`iltn.learn.fit_reasoner` trains it.

    Args:
        width: The length of an atom's vector.
        patience: In evaluation mode a sample halts at a valid answer, and has this many steps
            to find one, in which its beliefs are sharpened more and more. It then restarts from
            noise. With ``None`` there is none of this, and the halting head says when to stop.
    """

    def __init__(self, width: int = 16, patience: int | None = 48) -> None:
        super().__init__()
        if width < 1 or (patience is not None and patience < 1):
            raise ValueError(f"width and patience must be at least 1, got {width} and {patience}")
        self.width, self.patience = width, patience
        self.rows = nn.ModuleDict({kind: _RowNetwork(width, kind == "choice") for kind in KINDS})
        self.hidden = _Linear(2 * width + _FEATURES, 2 * width)
        self.proposal, self.gate = _Linear(2 * width, width), _Linear(2 * width, width)
        self.push = _Linear(width, 1, bias=False)
        self.trust = nn.Parameter(torch.tensor(0.25))
        nn.init.zeros_(self.push.weight)
        # Training on hard clues never shows it evidence, which must then not come as a surprise.
        nn.init.zeros_(self.hidden.weight[:, -1])

    def forward(self, logits: Tensor, problem: Problem) -> Tensor:
        evidence = problem.memory.setdefault("evidence", logits)
        logits = problem.normalise(problem.rule_out(logits))
        messages = problem.messages(logits)
        push = self._think(logits, messages, evidence, problem)
        return problem.normalise((logits + evidence) / 2 + self.trust * messages + push)

    def restart(self, logits: Tensor, problem: Problem, stuck: Tensor, noise: Tensor) -> Tensor:
        """Send the samples that are ``stuck [B]`` back to their evidence, plus ``noise``.

        They forget all but what propagation has proved.
        """
        evidence = problem.memory.setdefault("evidence", logits)
        for key in ("state", *KINDS):
            if key in problem.memory:
                problem.memory[key] = problem.memory[key] * ~stuck
        return problem.normalise(torch.where(stuck & logits.isfinite(), evidence + noise, logits))

    def _think(
        self, logits: Tensor, messages: Tensor, evidence: Tensor, problem: Problem
    ) -> Tensor:
        """Update the vectors ``[nodes, B, width]``, and give each atom's learned term."""
        atoms, own, truths = problem.atoms, problem.grounded, problem.truths(logits)
        # Adding a number to all values of a variable means nothing, so that is taken out.
        messages = atoms.map(
            lambda m, p: m - (m * p).sum(1, keepdim=True), lambda m, _: m, messages, truths
        )
        evidence = atoms.map(lambda z: z - z.amax(1, keepdim=True), lambda z: z, evidence)
        shown = (z.clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT) / 4 for z in (logits, messages, evidence))
        features = torch.stack([truths, *shown], -1)
        finite = (logits.detach() * 0 + 1).nan_to_num(0.0)
        undecided = atoms.map(lambda f: f * (f.sum(1, keepdim=True) - 1), lambda f: f, finite)

        gates = problem.program.size - problem.program.given - atoms.count
        if "state" in problem.memory:
            state = problem.memory["state"].mT
        else:
            state = logits.new_zeros(atoms.count + gates, logits.shape[1], self.width)
        if gates:  # A gate has no logit, so its vector alone says how far it is believed.
            truths = torch.cat([truths, self.push(state[atoms.count :])[..., 0].sigmoid()])
            undecided = pad(undecided, (0, 0, 0, gates), value=1.0)
            features = pad(features, (0, 0, 0, 0, 0, gates))

        nodes = _Subset(undecided)
        state = nodes.take(state)
        heard = torch.zeros_like(state)
        for kind, rows in own.kernels.graph.items():
            force = rows.force(own.truths.to(logits.dtype), own.costs.to(logits.dtype))
            told, problem.memory[kind] = self.rows[kind](
                state, truths, nodes, rows, force, problem.memory.get(kind)
            )
            heard = heard + told
        hidden = silu(
            _standardised(self.hidden(torch.cat([state, heard, nodes.take(features)], -1)))
        )
        state = state.lerp(_standardised(self.proposal(hidden)), self.gate(hidden).sigmoid())
        problem.memory["state"] = nodes.put(state).mT
        return nodes.put(self.push(state))[: atoms.count, :, 0]


class _RowNetwork(nn.Module):
    """What the rows of one kind tell their nodes: nothing, until it has been trained on some."""

    def __init__(self, width: int, averages: bool) -> None:
        super().__init__()
        self.hidden, self.answer = _Linear(width + 2, 2 * width), _Linear(2 * width, width)
        self.to_negated, self.from_negated = _Linear(width, width, False), _Linear(width, width)
        kept = (width + 1) // 2
        self.recall, self.remember = _Linear(kept, 2 * width, False), _Linear(2 * width, 2 * kept)
        # Half of the numbers are weighted by belief. By the others, doubted literals are heard too.
        self.evenness = nn.Parameter((torch.arange(width) >= kept).float())
        self._averages = averages
        nn.init.zeros_(self.answer.weight)
        nn.init.zeros_(self.answer.bias)
        self.register_load_state_dict_pre_hook(_without_memory)  # type: ignore[no-untyped-call]

    def forward(
        self,
        state: Tensor,
        truths: Tensor,
        nodes: _Subset,
        rows: Rows,
        force: Tensor | None,
        memory: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """What each of the ``nodes`` hears, and the rows' next ``memory [rows, numbers, B]``."""
        positive, *negative = rows.sides
        beliefs, evenness = nodes.take(truths[..., None]), self.evenness.to(state.dtype)

        def weighted(vectors: Tensor, beliefs: Tensor) -> Tensor:
            return nodes.put(
                vectors * torch.addcmul(_EVEN_WEIGHT * evenness, beliefs, 1 - evenness)
            )

        total = _along(positive, weighted(state, beliefs))
        count, undecided = positive(truths), positive(nodes.chosen)
        for side in negative:
            total = total + _along(side, weighted(self.from_negated(state), 1 - beliefs))
            count, undecided = count + side(1 - truths), undecided + side(nodes.chosen)

        live = _Subset(undecided if force is None else undecided * force.detach())
        slack = live.take(count[..., None] - rows.bounds).clamp(-3, 3)
        kept = slack.new_zeros(len(slack), self.recall.in_features)
        kept = kept if memory is None else live.take(memory.mT)
        hidden = self.hidden(torch.cat([live.take(total), slack], -1)) + self.recall(kept)
        hidden = silu(_standardised(hidden))
        proposal, gate = self.remember(hidden).chunk(2, -1)
        memory = live.put(kept.lerp(2 * proposal.tanh(), (gate - 1).sigmoid())).mT
        answers = self.answer(hidden)
        answers = live.put(answers if force is None else answers * live.take(force[..., None]))

        heard = nodes.take(_along(positive.T, answers))
        for side in negative:
            heard = heard + self.to_negated(nodes.take(_along(side.T, answers)))
        degree = rows.degree(force).to(truths.dtype).clamp(min=1)
        scale = 2 / degree if self._averages else degree.rsqrt()
        return heard * nodes.take(scale.expand_as(truths)[..., None]), memory


def _without_memory(network: nn.Module, saved: dict[str, Any], prefix: str, *_: Any) -> None:
    """Release 0.2.0 saved rows that remember nothing and weigh all by belief. Zeros do the same."""
    if f"{prefix}answer.weight" in saved and f"{prefix}evenness" not in saved:
        for name, parameter in network.named_parameters():
            if name.startswith(("recall", "remember", "evenness")):
                saved[prefix + name] = saved[f"{prefix}answer.weight"].new_zeros(parameter.shape)


class _Subset:
    """The places where ``chosen [n, B]`` is not zero.

    Propagation decides most atoms of a puzzle, so a CPU works on the others alone. Where finding
    them would mean waiting for a device, or a shape that varies, all are worked on and then masked.
    """

    def __init__(self, chosen: Tensor) -> None:
        self.chosen, self._places = chosen, None
        if chosen.is_cpu and is_plain_eager() and not chosen.all():
            self._places = chosen.flatten().nonzero()[:, 0]

    def take(self, vectors: Tensor) -> Tensor:
        """From ``[n, B, k]`` to ``[places, k]``."""
        flat = vectors.flatten(0, 1)
        return flat if self._places is None else flat.index_select(0, self._places)

    def put(self, vectors: Tensor) -> Tensor:
        """The other way, with zeros elsewhere."""
        shape = (*self.chosen.shape, vectors.shape[-1])
        if self._places is None:
            return vectors.view(shape) * self.chosen.sign()[..., None]
        zeros = vectors.new_zeros(self.chosen.numel(), shape[-1])
        return zeros.index_copy_(0, self._places, vectors).view(shape)


def _standardised(vectors: Tensor) -> Tensor:
    """Layer normalisation. Without it, long training leaves most units dead or saturated."""
    return torch.layer_norm(vectors, vectors.shape[-1:])


def _along(edges: Incidence, vectors: Tensor) -> Tensor:
    return torch.unflatten(edges(vectors.flatten(1)), 1, vectors.shape[1:])


class _Linear(nn.Linear):
    """It computes in the precision of its input, as the rest of a step does."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(input.dtype)
        return linear(input, self.weight.to(input.dtype), bias)
