import itertools

import pytest
import torch

import iltn
from examples.link_prediction.__main__ import generate, main
from examples.link_prediction.queries import filtered_metrics, queries_of
from examples.link_prediction.ranker import Ranker, by_best_rule, candidates


def figures(capsys):
    lines = capsys.readouterr().out.splitlines()
    return lines[:-8], {line.split(": ")[0]: float(line.split(": ")[1]) for line in lines[-8:]}


def save(folder, **parts):
    for name, triples in parts.items():
        (folder / f"{name}.txt").write_text("".join("\t".join(t) + "\n" for t in triples))
    return str(folder)


def test_ranks_are_filtered_two_sided_and_in_the_middle_of_ties():
    training, validation, test = generate(40)
    rules, true = iltn.learn.horn_rules(training), training | validation | test
    names = rules.entities
    test = {triple for triple in test if triple[0] in names and triple[2] in names}
    table = torch.randint(3, (len(names), len(names))).float()
    ranks = []
    for (head, relation, tail), inverse in itertools.product(test, [False, True]):
        asked, answer = map(names.index, (tail, head) if inverse else (head, tail))
        triples = [(name, relation, tail) if inverse else (head, relation, name) for name in names]
        rivals = table[asked, [triple not in true for triple in triples]]
        own = table[asked, answer]
        ranks.append(1 + (rivals > own).sum() + (rivals == own).sum() / 2)
    found = filtered_metrics(lambda queries: table[queries.asked], rules, test, true)
    assert found["MRR"] == pytest.approx((1 / torch.stack(ranks)).mean().item())


def test_an_unseen_entity_counts_as_a_guess():
    training, test = generate(40)[0], {("stranger", "parent", "p1")}
    rules = iltn.learn.horn_rules(training)
    found = filtered_metrics(lambda q: by_best_rule(rules, q), rules, test, training | test)
    assert found["MRR"] == pytest.approx(2 / (len(rules.entities) + 2))


def test_a_hidden_fact_leaves_no_trace_in_what_the_ranker_counts():
    training = generate(40)[0]
    rules = iltn.learn.horn_rules(training)
    facts = queries_of(training, rules)
    ranker = Ranker(rules, facts)
    ranker.fit(epochs=2)
    query = facts[0].select(slice(1))
    found = candidates(rules, query, hide=True)
    assert query.answers in found.answer
    hidden = ranker(found, hide=True)
    ranker.degrees[query.asked, 0] -= 1
    ranker.degrees[query.answers, 1] -= 1
    torch.testing.assert_close(ranker(found), hidden)


def test_the_command_ranks_explains_and_saves_rules(tmp_path, capsys):
    facts, validation, test = generate(150)
    facts = sorted(facts)
    folder = save(tmp_path, facts=facts[::2], train=facts[1::2], valid=validation, test=test)
    main([folder, "--save", str(tmp_path / "rules"), "--explain", *min(test)])
    explanation, metrics = figures(capsys)
    assert list(metrics)[-1] == "MRR"
    assert min(metrics["MRR"], metrics["MRR by the best rule"]) > 0.85
    assert explanation[0].startswith("{1}({0}, {2})".format(*min(test)))
    name, rule = explanation[1].strip().split(": ", 1)
    assert str(iltn.parse((tmp_path / "rules").read_text()).rules[name]) == rule


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"train": ["arb", "brc"], "valid": []}, "no file named test"),
        ({"train": ["arb", "brc"], "valid": [], "test": ["arb"]}, "no fact to score"),
        ({"train": ["arb", "crd"], "valid": [], "test": ["arc"]}, "better than chance"),
    ],
)
def test_too_little_data_is_refused_with_the_cause(tmp_path, capsys, parts, message):
    with pytest.raises(SystemExit, match="2"):
        main([save(tmp_path, **parts)])
    assert message in capsys.readouterr().err
