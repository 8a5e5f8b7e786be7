"""Train a small entity tagger on CoNLL files, with the BIO rules as its loss and its decoder."""

from __future__ import annotations

import argparse
import re
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch.nn.utils.rnn import pad_sequence

import iltn

from .puzzles.options import positive
from .puzzles.text import FormatError, read_text

BUCKETS, WIDTH, BATCH = 1 << 14, 48, 32
_PADDING = -100


class Sentence(NamedTuple):
    words: list[str]
    tags: list[str]


def parse_conll(text: str) -> list[Sentence]:
    """A line has a word first and its BIO tag last, and a blank line ends a sentence."""
    sentences = [Sentence([], [])]
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        if not fields or fields[0] == "-DOCSTART-":
            sentences.append(Sentence([], []))
        elif len(fields) > 1 and re.fullmatch(r"O|[BI]-\S+", fields[-1]):
            sentences[-1].words.append(fields[0])
            sentences[-1].tags.append(fields[-1])
        elif not line.startswith("#"):
            raise FormatError(
                number, f"expected a word and a tag like O or B-PER, got {line!r:.60}"
            )
    if not (found := [sentence for sentence in sentences if sentence.words]):
        raise ValueError("there are no sentences")
    return found


def features(words: Sequence[str]) -> Tensor:
    """``[words, 4]``: hashes of each word, its start, its end and its shape."""
    rows = []
    for word in words:
        shape = re.sub(r"(.)\1+", r"\1", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", word)))
        parts = word.lower(), f"<{word[:3]}", f"{word[-3:]}>", f"~{shape}"
        rows.append([zlib.crc32(part.encode()) % BUCKETS for part in parts])
    return torch.tensor(rows)


class Tagger(nn.Module):
    """Logits for each word, from the five words around it."""

    def __init__(self, tags: int) -> None:
        super().__init__()
        self.embed = nn.EmbeddingBag(BUCKETS, WIDTH, mode="sum")
        nn.init.normal_(self.embed.weight, std=0.1)
        self.context = nn.Conv1d(WIDTH, 2 * WIDTH, 5, padding=2)
        self.classify = nn.Linear(2 * WIDTH, tags)

    def forward(self, sentences: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Logits ``[sentences, longest, tags]``, and the lengths."""
        lengths = [len(sentence) for sentence in sentences]
        words = dropout(self.embed(torch.cat(list(sentences))), 0.5, self.training)
        padded = pad_sequence(list(words.split(lengths)), batch_first=True)
        return self.classify(self.context(padded.mT).mT.relu()), torch.tensor(lengths)


def train(
    sentences: Sequence[Sentence], tags: list[str], rules: iltn.KnowledgeBase | None, epochs: int
) -> Tagger:
    """Maximise the likelihood of the tags: with ``rules``, among the valid sequences only."""
    inputs = [features(sentence.words) for sentence in sentences]
    targets = [torch.tensor([tags.index(tag) for tag in sentence.tags]) for sentence in sentences]
    tagger = Tagger(len(tags))
    optimiser = torch.optim.Adam(tagger.parameters(), 3e-3, fused=True)
    for _ in range(epochs):
        for chosen in torch.randperm(len(sentences)).split(BATCH):
            logits, lengths = tagger([inputs[i] for i in chosen])
            gold = pad_sequence([targets[i] for i in chosen], True, _PADDING)
            loss = cross_entropy(logits.mT, gold, ignore_index=_PADDING, reduction="sum")
            if rules is not None:
                loss = loss - rules(tag=iltn.Logits(logits), length=lengths).loss.sum()
            optimiser.zero_grad()
            (loss / len(chosen)).backward()
            optimiser.step()
    return tagger.eval()


def entities(tags: Sequence[str]) -> set[tuple[int, int, str]]:
    """Each entity's start, end and type. As in conlleval, a stray ``I`` starts a new one."""
    spans: list[tuple[int, int, str]] = []
    for place, tag in enumerate(tags):
        if tag[0] == "I" and spans and spans[-1][1:] == (place, tag[2:]):
            spans[-1] = spans[-1][0], place + 1, tag[2:]
        elif tag != "O":
            spans.append((place, place + 1, tag[2:]))
    return set(spans)


def f1(sentences: Sequence[Sentence], answers: Tensor, tags: list[str]) -> float:
    """The F1 of whole entities, in percent, for ``answers [sentences, longest]``."""
    right = total = 0
    for sentence, answer in zip(sentences, answers.tolist(), strict=True):
        gold = entities(sentence.tags)
        found = entities([tags[tag] for tag in answer[: len(sentence.words)]])
        right, total = right + len(gold & found), total + len(gold) + len(found)
    return 200 * right / max(total, 1)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.tagging", description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--plain-loss", action="store_true", help="train without the rules")
    parser.add_argument("--epochs", type=positive, default=8)
    parser.add_argument("--seed", type=int, default=0)
    options, parts = parser.parse_args(arguments), []
    for path in (options.train, options.test):
        try:
            parts.append(parse_conll(read_text(path)))
        except (OSError, ValueError) as error:
            parser.exit(2, f"{path}: {getattr(error, 'strerror', error)}\n")
    known, test = parts
    # Some corpora mark the start of an entity only between two of one type. BIO marks every start.
    known = [Sentence(words, _as_bio(tags)) for words, tags in known]
    tags = sorted({tag for sentence in known for tag in sentence.tags})
    rules = iltn.kb.tagging(tags, length="length").with_semantics("log")

    torch.manual_seed(options.seed)
    tagger = train(known, tags, None if options.plain_loss else rules, options.epochs)
    with torch.no_grad():
        logits, lengths = tagger([features(sentence.words) for sentence in test])
    invalid = int((~rules.holds(tag=iltn.Logits(logits), length=lengths)).sum())
    print(
        f"word by word: F1 {f1(test, logits.argmax(-1), tags):.1f}, "
        f"and {invalid:,} of {len(test):,} sentences are invalid",
        file=sys.stderr,
    )
    solution = iltn.Reasoner(rules).solve(logits, {"length": lengths})
    print(f"entity F1: {f1(test, solution.assignment, tags):.1f}")


def _as_bio(tags: list[str]) -> list[str]:
    starts = {start for start, _, _ in entities(tags)}
    return [f"B{tag[1:]}" if place in starts else tag for place, tag in enumerate(tags)]


if __name__ == "__main__":
    main()
