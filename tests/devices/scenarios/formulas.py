"""Rules written as text, as a loss and as an audit."""

import io

import numpy as np
import torch
from torch import nn

import iltn
from tests.devices.harness import with_gradients

TRANSITIVE = "chain: forall x, y, z: r(x, y) & r(y, z) -> r(x, z)"
PEOPLE = """
    domain Person = {ann, bob, cy, di}
    predicate knows(Person, Person)
    symmetric [learned weight=2]: forall x, y in Person where x != y: near(x, y) -> near(y, x)
    known: forall x, y: knows(x, y) -> near(x, y)
    central: exists x in Person: close(x, centre) & kind(x, 1)
    scored [weight=0.5]: forall x in Person where rank(x) < few: score(x) | kind(x, 0)
"""


def _people(on):
    kb = iltn.parse(PEOPLE).ground(
        Person=nn.Embedding(4, 8),
        near=iltn.MLP(2, dim=8, hidden=[8]),
        close=iltn.Similarity(),
        centre=nn.Parameter(torch.zeros(8)),
        kind=iltn.Classifier(nn.Linear(8, 3)),
        knows=iltn.Facts([("ann", "bob"), ("cy", "ann")]),
        rank=torch.arange(4),
        few=3,
    )
    return on(kb)


def _findings(report):
    fields = {
        name: (rule.holds, rule.truth, rule.violations, rule.vacuous, rule.contradicts)
        for name, rule in report.rules.items()
    }
    verdicts = [(rule.verdict, len(rule.worst)) for rule in report.rules.values()]
    return report.ok, fields, verdicts, len(str(report).splitlines())


def each_semantics(on):
    logits = on.randn(2, 4, 4).requires_grad_()
    text = f"{TRANSITIVE}\nforall x: exists y where x != y: r(x, y) <-> ~r(y, x)"
    every = ["product", "log", "lukasiewicz", "godel", iltn.Product(residuated=True)]
    losses = [on(iltn.parse(text, semantics=s))(r=iltn.Logits(logits)).loss for s in every]
    exact = on(iltn.parse(text, semantics="boolean"))(r=logits > 0).value
    return [with_gradients(loss, logits) for loss in losses], exact


def rules_large_enough_for_einsums_and_slices(on):
    truths = (0.05 + 0.9 * on.rand(90, 90)).requires_grad_()
    path = "forall x, z: exists y: r(x, y) & r(y, z)"
    settings = [(TRANSITIVE, s, 2) for s in ("product", "godel", "lukasiewicz")]
    settings += [(TRANSITIVE, "product", 12), (path, "log", 1), (path, "product", torch.inf)]
    rules = [on(iltn.parse(text, semantics=s, p=p)) for text, s, p in settings]
    losses = [with_gradients(1e3 * kb(r=truths).loss, truths) for kb in rules]
    return losses, _findings(rules[0].check(r=truths))


def guards_and_sparse_facts(on):
    text = """
        forall x, y, z where edge(x, y) & edge(y, z): p(x) -> p(z)
        forall x, y where y = (x + 1) % 200: p(x) | p(y)
        forall x, y where rare(x, y) & x != y: ~p(y)
    """
    edge = iltn.Facts(on([[0, 1], [1, 2], [7, 8], [8, 0]]), shape=(200, 200))
    p, rare, kb = on.rand(200).requires_grad_(), on.rand(200, 200) < 0.01, on(iltn.parse(text))
    looking = with_gradients(kb(p=p, edge=edge, rare=rare).loss, p)
    audit = _findings(kb.check(p=p, edge=edge, rare=rare))
    kb.host_sync = False
    return looking, audit, with_gradients(kb(p=p, edge=edge, rare=rare).loss, p)


def many_clauses(on):
    text = "\n".join(f"label({i}) | ~label({(3 * i + 1) % 20})" for i in range(20))
    rules = text + "\n" + "\n".join(f"forall x: a(x, {i}) -> a(x, {i + 1})" for i in range(9))
    kb, label, a = on(iltn.parse(rules)), on.rand(3, 20).requires_grad_(), on.rand(3, 5, 10)
    return with_gradients(kb(label=label, a=a).loss, label), kb.holds(label=label, a=a)


def networks_embeddings_and_learned_weights(on):
    kb, score = _people(on), on.rand(5, 4)
    sat = kb(score=score)
    return with_gradients(sat.loss, *kb.parameters()), sat.axioms, sat.losses


def queries_and_plans(on):
    kb, score = _people(on), on.rand(4)
    return kb.query("near(x, y) & ~knows(x, y)").values, "rule known" in kb.explain(score=score)


def saving_and_combining(on):
    kb, other, score, file = _people(on), _people(on), on.rand(4), io.BytesIO()
    torch.save({name: saved.cpu() for name, saved in kb.state_dict().items()}, file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    clauses = on(iltn.kb.clauses([[1, -2]], predicate="score"))
    both = (kb + clauses).with_semantics("log")
    return other(score=score).loss, both(score=score).loss, str(both)


def classifiers_and_labels(on):
    kb = iltn.parse("forall (x, y): label(x, y)", semantics="log")
    kb = on(kb.ground(label=iltn.Classifier(nn.Linear(4, 3))))
    x, y = on.randn(6, 4), on.randint(3, 6)
    losses = [kb(x=x, y=labels).loss for labels in (y, y.cpu(), y.tolist(), y.cpu().numpy())]
    return losses, _findings(kb.check(x=x, y=y))


def groundings_as_lists_numbers_and_arrays(on):
    kb = on(iltn.parse("forall x where real(x) & age(x) >= adult: p(x) & rain -> q(x)"))
    others = {"real": [True, True, False], "age": np.array([20.5, 30.0, 40.0]), "adult": 18}
    others |= {"rain": 0.7, "q": on.left_on_cpu(torch.rand, 3)}
    p = on.rand(2, 3)
    return kb(p=p, **others).loss.float(), kb.holds(p=p, **others)


def audits(on):
    text = """
        predicate colour(_, one of 3)
        birds: forall x: bird(x) -> flies(x)
        penguins: forall x: penguin(x) -> bird(x)
        grounded: forall x: penguin(x) -> ~flies(x)
        plain: forall x where bird(x): ~colour(x, 0)
    """
    world = {"bird": on.rand(2, 6), "flies": on.rand(2, 6), "penguin": on([0.0] * 6)}
    report = on(iltn.parse(text)).check(**world, colour=iltn.Logits(on.randn(2, 6, 3)))
    return _findings(report), [str(example) for example in report["birds"].worst]


def padding_and_hard_clues(on):
    kb = on(iltn.parse("predicate tag(_, one of 3)\nforall t where real(t): ~tag(t, 0)"))
    real, logits = on([[True, True, False], [True, False, False]]), on.randn(2, 3, 3)
    logits[0, 0, 1] = torch.inf
    logits = logits.masked_fill(~real[..., None], torch.nan).requires_grad_()
    world = {"tag": iltn.Logits(logits), "real": real}
    return with_gradients(kb.with_semantics("log")(**world).loss, logits), kb.holds(**world)


def half_precision(on):
    kb, logits = on(iltn.parse(TRANSITIVE)), on.randn(40, 40).half()
    with torch.autocast(on.device.type, torch.float16):
        return kb(r=iltn.Logits(logits)).loss, kb.check(r=logits > 0)["chain"].violations


def errors_name_their_cause(on):
    kb, messages = on(iltn.parse("forall (x, y): p(x, y)")), []
    for p, y in [([[0.5, 8.0]], [1]), ([[0.5, 0.5]], [2])]:
        try:
            kb(p=on(p), y=on(y))
        except iltn.GroundingError as error:
            messages.append(str(error))
    assert len(messages) == 2
    return messages


def counts_costs_and_graded_comparisons(on):
    text = """
        few: forall x: at most cap(x) y where x != y: r(x, y)
        linked [learned soft=1]: forall x: between 1 and 2 y where edge(x, y): r(y, x)
        rare [soft=price(x)]: forall x: exactly 1 y where r(x, y): r(y, x)
        cheap [soft=2]: forall x: price(x) <=[scale=0.5] cap(x)
    """
    r, price = on.rand(2, 5, 5).requires_grad_(), on.randn(5).requires_grad_()
    world = {"r": r, "price": price, "cap": on([[1, 2, 0, 4, 9], [3, 3, 1, 0, 2]])}
    world["edge"] = iltn.Facts([(0, 1), (0, 2), (3, 0)], shape=(5, 5))
    every = [on(iltn.parse(text, semantics=s)) for s in ("product", "log", "godel", "lukasiewicz")]
    report = every[0].check(**world)
    rows = [(row["rule"], row["sample"], row["where"]) for row in report.rows()]
    losses = [with_gradients(kb(**world).loss, r, price, *kb.parameters()) for kb in every]
    return losses, _findings(report), report.cost, rows
