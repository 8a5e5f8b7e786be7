import pytest

from examples import tagging

TEXT = "in\tO\nNew\tB-LOC\nYork\tI-LOC\n\t\nsee\tO\nOslo\tI-LOC\n#\tO\ntoday\tO\n"


@pytest.mark.parametrize("options", [[], ["--plain-loss"]])
def test_it_learns_a_small_corpus(options, tmp_path, capsys):
    path = tmp_path / "corpus.conll"
    path.write_text(f"-DOCSTART- -X- O\n\n# a comment\n{TEXT}\n\n", "utf-8-sig", newline="\r\n")
    tagging.main([str(path), str(path), "--epochs", "40", *options])
    out, error = capsys.readouterr()
    assert out == "entity F1: 100.0\n"
    assert "0 of 2 sentences are invalid" in error


def test_entities_are_read_as_conlleval_reads_them():
    tags = ["B-a", "I-a", "I-b", "O", "I-b", "B-b", "I-b"]
    assert tagging.entities(tags) == {(0, 2, "a"), (2, 3, "b"), (4, 5, "b"), (5, 7, "b")}


@pytest.mark.parametrize("line", ["York", "York,I-LOC", "York S-LOC"])
def test_a_bad_line_is_named(line):
    with pytest.raises(ValueError, match="line 2: expected a word and a tag"):
        tagging.parse_conll(f"New B-LOC\n{line}\n")
