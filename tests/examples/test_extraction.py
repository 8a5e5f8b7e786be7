import random

import pytest
import torch

from examples.extraction import encoder
from examples.extraction.__main__ import main
from examples.extraction.data import (
    RELATIONS,
    SIGNATURES,
    TAGS,
    TYPES,
    Sentence,
    entities_of,
    generate,
    parse_sentences,
)
from examples.extraction.model import Model
from examples.extraction.training import f1, predict

TEXT = """#doc 1
0\tAda\tB-Peop\t['Live_In', 'Kill']\t[3, 4]
1\t,\tO\t['N']\t[1]
2\tNew\tB-Loc\t['N']\t[2]
3\tYork\tI-Loc\t['N']\t[3]
4\tBob\tB-Peop\t['N']\t[4]
"""


def test_rules_beat_both_baselines_on_generated_sentences(capsys):
    main(["--steps", "60", "--labelled", "20"])
    scores = dict(line.rsplit(": ") for line in capsys.readouterr().out.splitlines())
    baselines = [float(scores[f"relation F1, {way}"]) for way in ("labels alone", "self-training")]
    assert float([*scores.values()][-1]) > max(baselines) + 5


def test_even_an_untrained_model_is_decoded_by_the_rules():
    vectors = encoder.stand_in(generate(30, random.Random(0)))
    torch.manual_seed(0)
    (found,) = predict(Model(vectors[0].shape[1]).eval(), vectors, True, [-4])
    assert any(sentence.relations for sentence in found)
    for sentence in found:
        entities = entities_of(sentence.tags)
        assert all(TAGS[sentence.tags[entity.first]][0] == "B" for entity in entities)
        kinds = {entity.last: TYPES[entity.kind] for entity in entities}
        for (first, second), relation in sentence.relations.items():
            assert SIGNATURES[RELATIONS[relation]] == (kinds[first], kinds[second])


def test_a_relation_counts_only_with_both_entities_right():
    (true,) = parse_sentences(TEXT)
    found = Sentence(tags=[1, 0, 0, 5, 1], relations=true.relations)  # "York" lacks "New".
    assert f1([found], [true]) == pytest.approx((200 / 3, 50))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("B-Loc", "B-City", "line 4: expected one of"),
        ("[3, 4]", "[3]", "line 2: 2 relations, but 1"),
        ("[3, 4]", "[2, 4]", "not between entities' ends"),
        ("1\t,", "7\t,", "line 3: expected token 1"),
    ],
)
def test_a_bad_line_is_named(old, new, message):
    with pytest.raises(ValueError, match=message):
        parse_sentences(TEXT.replace(old, new))


def test_files_and_an_encoder_are_taken_from_folders(tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ad", "##a", "new", "york", "bob", ","]
    transformers.BertTokenizer({p: n for n, p in enumerate(pieces)}).save_pretrained(tmp_path)
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(vocab_size=11, dim=32, n_layers=1, n_heads=1)
    transformers.DistilBertModel(config).save_pretrained(tmp_path)
    for name in ("train", "dev", "test"):
        (tmp_path / f"{name}.txt").write_text(2 * TEXT, "utf-8-sig", newline="\r\n")
    main([str(tmp_path), f"--encoder={tmp_path}", "--labelled=1", "--seeds=0", "--steps=60"])
    assert capsys.readouterr().out.endswith("validation: 100.0\n")
