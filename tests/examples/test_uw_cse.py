import pytest

from examples.uw_cse import Literal, main, read_clauses

PREDICATES = "advisedBy(person, person)\nworksWith(person, person)\ninPhase(person, phase)"
RULES = """
1.0 !worksWith(s, p) v advisedBy(s,p)

1.0 !inPhase(s, Late) v !advisedBy(s, p)
1.0 !worksWith(s, p) v worksWith(p, s)
"""


def area(folder, students):
    """Late students are advised by those they work with, so the second rule misleads."""
    folder.mkdir()
    pairs = [(f"Student{n}", f"Professor{n % 2}") for n in range(students)]
    facts = [f"worksWith({s}, {p})" for s, p in pairs]
    facts += [f"inPhase({s}, {'Late' if n % 2 else 'Early'})" for n, (s, _) in enumerate(pairs)]
    queries = [f"{'' if n % 2 else '!'}advisedBy({s},{p})" for n, (s, p) in enumerate(pairs)]
    texts = PREDICATES, RULES, "\n".join(facts), "\n".join(queries)
    for name, text in zip(["predicates", "rules", "facts", "queries"], texts, strict=True):
        (folder / name).write_text(text)


def test_learned_costs_overrule_a_misleading_rule(tmp_path, capsys):
    for size in (6, 8, 10):
        area(tmp_path / f"area{size}", size)
    main([str(tmp_path)])
    *_, equal, learned = capsys.readouterr().out.splitlines()
    assert learned == "AUC-PR: 1.0000"
    assert float(equal.split(": ")[1]) < 0.5


def test_clauses_are_read_or_refused_by_line(tmp_path):
    path = tmp_path / "rules"
    path.write_bytes(b"\xef\xbb\xbf// A note.\r\n-0.5  !v(v) v p( v ,A)\r\n")
    assert read_clauses(path) == [[Literal(False, "v", ("v",)), Literal(True, "p", ("v", "A"))]]
    path.write_text("p(x)\np(x) => q(x)")
    with pytest.raises(ValueError, match="line 2"):
        read_clauses(path)
