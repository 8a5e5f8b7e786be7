"""The layer, its losses and search, on rules written as text."""

import torch

import iltn
from tests.devices.harness import with_gradients

COLOURING = """
    predicate colour(Node, one of 3)
    differ: forall x, y, c: edge(x, y) & colour(x, c) -> ~colour(y, c)
    warm: forall x: hot(x) <-> colour(x, 0)
"""
TRIANGLE = [[0.0, 1.0, 1.0], [0.0, 0.0, 1.0], [0.0, 0.0, 0.0]]


def _colouring(on):
    logits = {"colour": on.randn(2, 3, 3).requires_grad_(), "hot": on.randn(2, 3)}
    return on(iltn.Reasoner(iltn.parse(COLOURING))).eval(), logits


def givens_in_every_form(on):
    reasoner, logits = _colouring(on)
    edge = on(TRIANGLE)
    forms = [edge, edge.cpu(), TRIANGLE, edge.cpu().double().numpy()]
    forms += [edge.cpu().expand(2, 3, 3) > 0, iltn.Facts([(0, 1), (0, 2), (1, 2)], (3, 3))]
    return [
        (reasoner.step(logits, given), reasoner.solve(logits, given).assignment)
        for given in ({"edge": form} for form in forms)
    ]


def losses_on_a_trace(on):
    reasoner, logits = _colouring(on)
    edge = (0.9 * on(TRIANGLE)).requires_grad_()
    trace = reasoner(logits, 3, {"edge": edge})
    target = {"colour": on([[0, 1, 2], [2, -100, 1]]), "hot": on([[1, 0, 0], [0, 1, 0]]).cpu()}
    mask, horizons = [[True, True, False], [True, True, True]], on([2, 3]).cpu()
    loss = iltn.trace_loss(trace, target, mask=mask, horizons=horizons)
    loss = loss + iltn.halting_loss(trace, target, mask=on(mask))
    return trace, with_gradients(loss, logits["colour"], edge, *reasoner.parameters())


def training_with_noise(on):
    reasoner, logits = _colouring(on)
    noise, given = torch.Generator(on.device), {"edge": TRIANGLE}

    def gradient(**options):
        trace = reasoner.train()(logits, 2, given, generator=noise.manual_seed(0), **options)
        return torch.autograd.grad(trace.logits["hot"].sum(), logits["colour"])[0]

    torch.testing.assert_close(gradient(checkpoint=True), gradient(), atol=1e-4, rtol=1e-3)
    horizons = iltn.sample_horizons(4, 2, 2, generator=noise).tolist()
    unseeded = reasoner(logits, 1, given).logits["hot"]
    return gradient(first_order=True).isfinite(), unseeded.isfinite(), horizons


def a_problem_grounded_once(on):
    reasoner, logits = _colouring(on)
    problem = reasoner.ground(logits, {"edge": on(TRIANGLE)})
    with torch.inference_mode():
        return reasoner.step(reasoner.step(logits, problem), problem)


def the_papers_recipe(on):
    reasoner = on(iltn.Reasoner.paper(iltn.kb.latin_square(3))).eval()
    logits = on.randn(2, 3, 3, 3).requires_grad_()
    return with_gradients(reasoner(logits, 2).logits.exp().square(), logits)


def statuses_and_options_of_solve(on):
    reasoner, logits = _colouring(on)
    logits["hot"][1, :2] = torch.inf
    given, finished = {"edge": TRIANGLE}, []
    full = reasoner.solve(logits, given, progress=finished.append)
    limited = [reasoner.solve(logits, given, **{name: False}) for name in ("search", "guess")]
    answer = {name: truths[0] for name, truths in full.truths.items()}
    return full.status, full.optimal, answer, sum(finished), [one.status for one in limited]


def search_that_retracts(on):
    pigeons = on(iltn.Reasoner(iltn.kb.all_different([range(4)], 3)))
    counted = on(iltn.Reasoner(iltn.kb.exactly(3, [range(8), range(4, 12), range(0, 12, 2)])))
    logits = on.randn(3, 12)
    logits[0, 0], logits[1, 1] = 1e9, -1e30
    best = counted.solve(logits)
    return pigeons.solve(0 * on.rand(4, 3)).status, best.assignment, best.optimal


def decoding_explaining_and_adding_rules(on):
    reasoner, logits = _colouring(on)
    logits["hot"][0, 0], given = torch.inf, {"edge": TRIANGLE}
    stricter = reasoner.with_rules(on(iltn.kb.clauses([[-2]], predicate="hot")))
    story = reasoner.explain(logits, given, sample=0)
    return (
        reasoner.decode(logits, given),
        sorted(event.atom for event in story.events if event.atom.startswith("hot")),
        str(story).splitlines()[-1],
        stricter.solve(logits, given).assignment,
    )


def a_closure_too_large_to_ground_at_once(on):
    kb = iltn.parse("forall x, y, z: r(x, y) & r(y, z) -> r(x, z)")
    logits = torch.where(on.rand(120, 120) < 0.004, torch.inf, -1.0)
    return on(iltn.Reasoner(kb)).solve(logits).assignment


def nested_rules_on_padded_sequences(on):
    text = """
        predicate tag(_, one of 3)
        exists t where real(t): tag(t, 0) & (tag(0, 1) | ~tag(1, 2))
        forall s, t where t = s + 1 & real(s) & real(t): tag(t, 2) -> tag(s, 1)
    """
    reasoner = on(iltn.Reasoner(iltn.parse(text))).eval()
    real = on([[True, True, True, True], [True, True, False, False]])
    logits = on.randn(2, 4, 3).masked_fill(~real[..., None], torch.nan)
    given = {"real": real.cpu()}
    trace = reasoner(logits, 2, given)
    return trace.logits[-1][real], trace.halt_logits, reasoner.solve(logits, given).assignment[real]


def half_precision(on):
    reasoner, logits = on(iltn.Reasoner(iltn.kb.latin_square(3))).eval(), on.randn(2, 3, 3, 3)
    with torch.autocast(on.device.type, torch.float16):
        return reasoner.step(logits), reasoner.solve(logits.half()).assignment


def a_problem_for_an_outside_solver(on):
    pigeons = on(iltn.Reasoner(iltn.kb.all_different([range(9)], 8)))
    ranking = iltn.parse("""
        forall x, y where x < y: before(x, y) <-> ~before(y, x)
        forall x, y, z where x != z: before(x, y) & before(y, z) -> before(x, z)
    """)
    reasoner, logits = on(iltn.Reasoner(ranking)), on.randn(12, 12)
    best = reasoner.solve(logits, seconds=60)
    again = reasoner.solve(logits, start=best.assignment.cpu())
    return pigeons.solve(0 * on.rand(9, 8)).status, best.optimal, best.gap, again.assignment
