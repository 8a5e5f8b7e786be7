"""The paper's three models. Each also answers for the controls that share its weights."""

from __future__ import annotations

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import iltn

from ..puzzles.grids import clue_logits
from ..puzzles.handwriting import has_ink
from .data import Puzzles
from .perception import DIMENSIONS, Encoder, IsDigit
from .uniqueness import reread

Beliefs = dict[str, Tensor]
# Logits, answers and given facts, as fit_reasoner takes them.
Problems = tuple[Beliefs, Beliefs, Beliefs]

# The most steps that the loop may take at test time without restarts, and in the paper.
SINGLE_RUN_STEPS, PAPER_STEPS = 48, 20
# A poor reader leaves search with evidence so flat that proving an answer best takes very long.
BUDGET = 3000
# The weight of the rules' loss beside the baseline's cross-entropy.
RULES_WEIGHT = 0.3


class Answers(NamedTuple):
    """Values ``[N, n, n]``, and the steps ``[N]`` that the loop took, if it gave them."""

    values: Tensor
    steps: Tensor | None = None


def searched(rules: iltn.KnowledgeBase, beliefs: Beliefs, given: Beliefs) -> Answers:
    """The most probable valid grids that search finds within the budget."""
    return Answers(iltn.Reasoner(rules).solve(beliefs, given, budget=BUDGET).assignment["value"])


def looped(reasoner: iltn.Reasoner, beliefs: Beliefs, given: Beliefs, steps: int) -> Answers:
    """The likeliest values after the loop alone."""
    trace = reasoner.eval()(beliefs, steps, given)
    return Answers(trace.logits["value"][-1].argmax(-1), trace.steps)


class Identity(nn.Module):
    """In place of the refining stage, to show what perception does alone."""

    def forward(self, logits: Tensor, problem: iltn.Problem) -> Tensor:
        return logits


class Model(nn.Module):
    """What training and scoring need of a model."""

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        """The training objective, a scalar."""
        raise NotImplementedError

    def answer(self, puzzles: Puzzles, steps: int, ablate: bool) -> dict[str, Answers]:
        """The answers of the model, and of each of its controls, by name."""
        raise NotImplementedError


class GroundingOnly(Model):
    """An LTN: from picture to solution in one shot, by cross-entropy and the rules' loss.

    Its layers pool over each cell's row, column and box.
    """

    peers: Tensor

    def __init__(self, rules: iltn.KnowledgeBase, size: int, width: int) -> None:
        super().__init__()
        self.rules = rules.with_semantics("log")
        self.encoder, self.is_digit = Encoder(width), IsDigit(size)
        rows, columns = torch.arange(size).repeat_interleave(size), torch.arange(size).repeat(size)
        units = [rows, columns, rows // 3 * 3 + columns // 3][: 3 if size == 9 else 2]
        self.register_buffer("peers", torch.stack([unit[:, None] == unit for unit in units]) / size)
        inputs = (1 + len(units)) * DIMENSIONS
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, DIMENSIONS))
            for _ in range(4)
        )

    def forward(self, cells: Tensor) -> Tensor:
        embeddings, blank = self.encoder(cells).flatten(1, 2), ~has_ink(cells).flatten(1)
        for layer in self.layers:
            context = torch.einsum("upq,bqd->bpud", self.peers, embeddings).flatten(2)
            embeddings = embeddings + blank[..., None] * layer(torch.cat([embeddings, context], 2))
        logits: Tensor = self.is_digit(embeddings.unflatten(1, cells.shape[1:3]))
        return logits

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        logits = self(batch.cells)
        broken: Tensor = self.rules(value=iltn.Logits(logits)).loss.mean()
        return F.cross_entropy(logits.movedim(-1, 1), batch.solutions) + RULES_WEIGHT * broken

    def answer(self, puzzles: Puzzles, steps: int, ablate: bool) -> dict[str, Answers]:
        logits = self(puzzles.cells)
        read = {"value": logits * has_ink(puzzles.cells)[..., None]}
        ruled = searched(puzzles.rules(), read, puzzles.given)
        return {"grounding_only": Answers(logits.argmax(-1)), "grounding_then_search": ruled}


class ReasoningOnly(Model):
    """Symbols in. ``fit_reasoner`` trains it, and the full model starts from its stage."""

    def __init__(self, rules: iltn.KnowledgeBase) -> None:
        super().__init__()
        self.reasoner = iltn.Reasoner(rules, refine=iltn.LearnedRefine())

    def practice(self, puzzles: Puzzles) -> Problems:
        """The true clues."""
        return {"value": clue_logits(puzzles.clues)}, {"value": puzzles.solutions}, {}

    def answer(self, puzzles: Puzzles, steps: int, ablate: bool) -> dict[str, Answers]:
        reasoner = iltn.Reasoner(puzzles.rules(), refine=self.reasoner.refine)
        beliefs = {"value": clue_logits(puzzles.clues)}
        return {"reasoning_only": looped(reasoner, beliefs, puzzles.given, steps)}


class Iterative(Model):
    """An iLTN: first beliefs, then the reasoner, supervised along its whole trace.

    Args:
        rules: Those of training.
        paper: Whether to train with the paper's long horizons and noisy commitment.
    """

    def __init__(self, rules: iltn.KnowledgeBase, paper: bool) -> None:
        super().__init__()
        self.stage, self.horizons = iltn.LearnedRefine(), (5, 20) if paper else (2, 5)
        self.reasoner = iltn.Reasoner(rules, refine=self.stage, commit=iltn.Commit(0.1 * paper))

    def practice(self, puzzles: Puzzles) -> Problems:
        """What the reasoner would be given for these puzzles, were they less neatly written."""
        raise NotImplementedError

    def trace_loss(
        self, beliefs: Beliefs, given: Beliefs, targets: Beliefs, temperature: float
    ) -> Tensor:
        """The paper's discounted loss over a random horizon, and a term for the halting head."""
        self.reasoner.commit.temperature = temperature
        horizons = iltn.sample_horizons(len(targets["value"]), *self.horizons)
        trace = self.reasoner(beliefs, int(horizons.max()), given)
        along = iltn.trace_loss(trace, targets, horizons=horizons) / horizons.float().mean()
        return along + iltn.halting_loss(trace, targets)

    def controls(
        self, rules: iltn.KnowledgeBase, beliefs: Beliefs, given: Beliefs, steps: int, ablate: bool
    ) -> dict[str, Answers]:
        """The answers from these beliefs: by the loop alone, by search, and by ablations."""

        def loop(refine: nn.Module, steps: int, halt: nn.Module | None = None) -> Answers:
            reasoner = iltn.Reasoner(rules, refine=refine, commit=self.reasoner.commit, halt=halt)
            return looped(reasoner, beliefs, given, steps)

        if self.reasoner.commit.mix:
            return {"gumbel_noise": loop(self.stage, steps)} if ablate else {}
        answers = {"full": loop(self.stage, steps), "search": searched(rules, beliefs, given)}
        answers["paper_preset"] = looped(iltn.Reasoner.paper(rules), beliefs, given, PAPER_STEPS)
        if ablate:
            single_run = copy.deepcopy(self.stage)
            single_run.patience = None
            answers["identity_refine"] = loop(Identity(), 1)
            answers["fixed_refine"] = loop(iltn.Refine(), SINGLE_RUN_STEPS)
            answers["untrained_refine"] = loop(iltn.LearnedRefine(), steps)
            answers["learned_halting"] = loop(single_run, SINGLE_RUN_STEPS, self.reasoner.halt)
            answers["no_halting"] = loop(single_run, SINGLE_RUN_STEPS)
        return answers


class Full(Iterative):
    """Pictures in: perception, predicate, reasoner and halting head, trained together."""

    def __init__(self, rules: iltn.KnowledgeBase, size: int, width: int, paper: bool) -> None:
        super().__init__(rules, paper)
        self.encoder, self.is_digit = Encoder(width), IsDigit(size)

    def forward(self, cells: Tensor) -> Tensor:
        logits: Tensor = self.is_digit(self.encoder(cells))
        return logits * has_ink(cells)[..., None]

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        logits, shown = self(batch.cells), batch.clues >= 0
        reasoning = self.trace_loss({"value": logits}, {}, {"value": batch.solutions}, temperature)
        return reasoning + F.cross_entropy(logits[shown], batch.clues[shown])

    def practice(self, puzzles: Puzzles) -> Problems:
        logits = torch.cat([self(cells) for cells in puzzles.distorted().split(32)])
        return {"value": logits}, {"value": puzzles.solutions}, {}

    def answer(self, puzzles: Puzzles, steps: int, ablate: bool) -> dict[str, Answers]:
        logits, rules = self(puzzles.cells), puzzles.rules()
        answers = self.controls(rules, {"value": logits}, puzzles.given, steps, ablate)
        if puzzles.proper and "search" in answers:
            found, shown = answers["search"].values, has_ink(puzzles.cells)
            answers["search_rereading"] = Answers(
                reread(iltn.Reasoner(rules), logits, found, shown)
            )
        return answers
