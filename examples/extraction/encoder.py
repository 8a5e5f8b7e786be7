"""A vector for each word. It is worked out once, since the encoder is frozen."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from .data import Sentence

BATCH = 16


@torch.no_grad()
def pretrained(name: str, sentences: Sequence[Sentence]) -> list[Tensor]:
    """``[words, width]`` each: the mean over a word's pieces, and over the upper layers.

    ``name`` is a model's name on the Hugging Face Hub, or a folder.
    """
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    encoder, vectors = AutoModel.from_pretrained(name).eval(), {}
    # Emulated bfloat16 is far slower than float32, so use it only where the CPU has it.
    has_bfloat16 = bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
    encoder.to(torch.bfloat16 if has_bfloat16 else torch.float32)
    order = sorted(range(len(sentences)), key=lambda place: len(sentences[place].words))
    print(f"encoding {len(order):,} sentences with {name}", file=sys.stderr)
    for start in range(0, len(order), BATCH):
        places = order[start : start + BATCH]
        words = [sentences[place].words for place in places]
        pieces = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        if pieces.input_ids.shape[1] > tokenizer.model_max_length:
            raise ValueError(f"a sentence of {len(words[-1])} words is too long for {name}")
        layers = encoder(**pieces, output_hidden_states=True).hidden_states
        states = torch.stack(layers[len(layers) // 2 :]).float().mean(0)
        for row, place in enumerate(places):
            owners = torch.tensor([-1 if word is None else word for word in pieces.word_ids(row)])
            shares = (torch.arange(len(words[row]))[:, None] == owners).float()
            vectors[place] = shares @ states[row] / shares.sum(1, keepdim=True).clamp(min=1)
    return [vectors[place] for place in range(len(order))]


def stand_in(sentences: Sequence[Sentence]) -> list[Tensor]:
    """For generated words: a random vector for each of a word's parts, and some of the next's."""
    noise = torch.Generator().manual_seed(0)
    parts = defaultdict[str, Tensor](lambda: torch.randn(48, generator=noise))
    own = [
        torch.stack([sum((parts[part] for part in word.split()), parts[word]) for word in s.words])
        for s in sentences
    ]
    return [torch.cat([words, words.roll(-1, 0)], 1) for words in own]
