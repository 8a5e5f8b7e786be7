"""The paper's three models. Each also answers for the controls that share its weights."""

from __future__ import annotations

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

# The most steps that the bare loop may take at test time, and those of the paper's recipe.
LOOP_STEPS, PAPER_STEPS = 40, 20
# A poor reader leaves search with evidence so flat that proving an answer best takes very long.
BUDGET = 3000


def best_values(reasoner: iltn.Reasoner, beliefs: Beliefs, given: dict[str, Tensor]) -> Tensor:
    """The most probable valid grids that search finds within the budget."""
    values: Tensor = reasoner.solve(beliefs, given, budget=BUDGET).assignment["value"]
    return values


class Model(nn.Module):
    """What training and scoring need of a model."""

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        """The training objective, a scalar."""
        raise NotImplementedError

    def answer(self, puzzles: Puzzles) -> dict[str, Tensor]:
        """Values ``[N, n, n]`` under the name of the model, and of each of its controls."""
        raise NotImplementedError


class GroundingOnly(Model):
    """From picture to solution in one shot, by cross-entropy. Layers pool over a cell's peers."""

    peers: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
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
        return F.cross_entropy(self(batch.cells).movedim(-1, 1), batch.solutions)

    def answer(self, puzzles: Puzzles) -> dict[str, Tensor]:
        logits = self(puzzles.cells)
        read = logits * has_ink(puzzles.cells)[..., None]
        ruled = best_values(iltn.Reasoner(puzzles.rules()), {"value": read}, puzzles.given)
        return {"grounding_only": logits.argmax(-1), "grounding_then_rules": ruled}


class Iterative(Model):
    """An iLTN: first beliefs, then the reasoner, supervised along its whole trace."""

    def __init__(self, rules: iltn.KnowledgeBase) -> None:
        super().__init__()
        self.reasoner = iltn.Reasoner(rules)

    def trace_loss(self, beliefs: Beliefs, targets: Beliefs, temperature: float) -> Tensor:
        """The paper's discounted loss over a random horizon, and a term for the halting head."""
        self.reasoner.commit.temperature = temperature
        horizons = iltn.sample_horizons(len(targets["value"]))
        trace = self.reasoner(beliefs, steps=int(horizons.max()))
        along = iltn.trace_loss(trace, targets, horizons=horizons) / horizons.float().mean()
        return along + iltn.halting_loss(trace, targets)

    def under(self, rules: iltn.KnowledgeBase) -> iltn.Reasoner:
        """The trained stages, with rules that they have not met."""
        own = self.reasoner
        return iltn.Reasoner(rules, refine=own.refine, commit=own.commit, halt=own.halt).eval()

    def controls(
        self, rules: iltn.KnowledgeBase, beliefs: Beliefs, given: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        """The answers from these beliefs with the whole reasoner, and with less and less of it."""
        reasoner = self.under(rules)
        loop = reasoner(beliefs, steps=LOOP_STEPS, given=given)
        halted = loop.logits["value"][loop.steps - 1, torch.arange(len(loop.steps))]
        recipe = iltn.Reasoner.paper(rules).eval()(beliefs, steps=PAPER_STEPS, given=given)
        return {
            "full": best_values(reasoner, beliefs, given),
            "no_search": reasoner.solve(beliefs, given, search=False).assignment["value"],
            "loop_only": halted.argmax(-1),
            "paper_preset": recipe.logits["value"][-1].argmax(-1),
        }


class ReasoningOnly(Iterative):
    """Symbols in. Only the step size and the halting head are left to learn."""

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        beliefs = {"value": clue_logits(batch.clues)}
        return self.trace_loss(beliefs, {"value": batch.solutions}, temperature)

    def answer(self, puzzles: Puzzles) -> dict[str, Tensor]:
        solution = self.under(puzzles.rules()).solve(clue_logits(puzzles.clues), puzzles.given)
        return {"reasoning_only": solution.assignment}


class Full(Iterative):
    """Pictures in: perception, predicate, reasoner and halting head, trained together."""

    def __init__(self, rules: iltn.KnowledgeBase, size: int, width: int) -> None:
        super().__init__(rules)
        self.encoder, self.is_digit = Encoder(width), IsDigit(size)

    def forward(self, cells: Tensor) -> Tensor:
        logits: Tensor = self.is_digit(self.encoder(cells))
        return logits * has_ink(cells)[..., None]

    def loss(self, batch: Puzzles, temperature: float) -> Tensor:
        logits, shown = self(batch.cells), batch.clues >= 0
        grounding = F.cross_entropy(logits[shown], batch.clues[shown])
        return grounding + self.trace_loss(
            {"value": logits}, {"value": batch.solutions}, temperature
        )

    def answer(self, puzzles: Puzzles) -> dict[str, Tensor]:
        logits, rules, given = self(puzzles.cells), puzzles.rules(), puzzles.given
        answers = self.controls(rules, {"value": logits}, given)
        shown = has_ink(puzzles.cells)
        if puzzles.proper:
            answers["no_rereading"] = answers["full"]
            answers["full"] = reread(self.under(rules), logits, answers["full"], shown)
        read = logits.argmax(-1).masked_fill(~shown, -1)
        answers["read_then_solve"] = self.under(rules).solve(clue_logits(read), given).assignment
        if puzzles.grade != "easy":
            versed = self.under(puzzles.rules(puzzles.grade))
            answers["no_search_strategies"] = versed.solve(logits, given, search=False).assignment
        return answers
