"""Find the hierarchy among labels, and the counts within each of its families."""

from __future__ import annotations

import numpy as np

from ..logic import And, Atom, Counts, Formula, Or, Predicate, Signature
from .chance import Flags, Integers, evidence, needed, noise_explains, together
from .label_counts import Count, Family, Group
from .label_pairs import LabelPairs
from .progress import progress_bar
from .rules import Finding

#: The parent of the labels that imply no other.
TOP = -1
#: "Always" needs examples enough to rule out that a label fails in this share of them.
SELDOM = 0.05


def label_rules(
    rows: Integers, signature: Signature, noise: float, progress: bool
) -> dict[str, Finding]:
    """The rules of ``rows [N, L]`` of 0 and 1, with -1 for unknown.

    Rules that follow from the hierarchy are left out: a label implies only its nearest
    ancestors, and an exclusion is stated for the most general labels that obey it.
    """
    true, false = np.asfortranarray(rows == 1), np.asfortranarray(rows == 0)
    pairs = LabelPairs(true, false, noise)
    writer = _Writer(true, false, signature)
    known = true.sum(0) + false.sum(0)
    slips = pairs.noise * known * pairs.noise_is_measured
    # A label that never holds may be merely rare, so only the opposite makes a rule.
    always = noise_explains(false.sum(0), slips)
    always &= evidence(false.sum(0), known, SELDOM) > needed(len(known), 1)
    writer.always(np.flatnonzero(always).tolist())

    tree = _Hierarchy(pairs, varying=~always & true.any(0))
    for label, twin in tree.twins.items():
        writer.same(label, twin)
    parents = [TOP, *np.flatnonzero(tree.ancestors.any(0)).tolist()]
    with progress_bar("searching for counts", len(parents), progress) as bar:
        for parent in parents:
            inside, intruders = np.ones(len(rows), dtype=bool), 0.0
            if parent != TOP:
                # Most rows in which the parent is a mere flip lack one of its ancestors.
                vouched = ~false[:, tree.ancestors[parent]].any(1)
                inside = vouched & true[:, parent]
                intruders = pairs.noise * (vouched & false[:, parent]).sum()
            family = Family(true[inside], false[inside], pairs.noise, intruders)
            if inside.any():
                _search(family, parent, tree, pairs)
            writer.family(parent, tree.children(parent), family.counts)
            bar.update()
    implied = together(tree.ancestors, pairs.either)
    either = pairs.either & np.outer(tree.kept, tree.kept) & (implied + implied.T == 0)
    for pair in np.argwhere(np.triu(either)).tolist():
        writer.either(pair)
    return writer.findings


class _Hierarchy:
    """The implications as a graph without cycles, in which one label stands for its twins."""

    def __init__(self, pairs: LabelPairs, varying: Flags) -> None:
        from scipy.sparse.csgraph import connected_components

        implies = pairs.implies & np.outer(varying, varying)
        _, classes = connected_components(implies, connection="strong")
        first = np.unique(classes, return_index=True)[1][classes]
        self.twins = {label: int(twin) for label, twin in enumerate(first) if twin != label}
        self.kept = varying & (first == np.arange(len(first)))
        #: ``[L, L]``: the first label implies the second, through any number of others.
        self.ancestors = np.zeros_like(implies)
        self.ancestors[tuple(first[ends] for ends in implies.nonzero())] = True
        np.fill_diagonal(self.ancestors, False)
        while ((indirect := together(self.ancestors.T, self.ancestors) > 0) > self.ancestors).any():
            self.ancestors |= indirect
        self.parents = self.ancestors & ~indirect
        #: ``[L, L]``: the rarest label that both imply.
        self.nearest = np.full(implies.shape, TOP)
        for label in np.argsort(-pairs.both.diagonal(), kind="stable"):
            below = np.flatnonzero(self.ancestors[:, label])
            self.nearest[np.ix_(below, below)] = label
        inherited = together(self.ancestors.T, pairs.excludes) > 0
        related = self.ancestors | self.ancestors.T
        #: ``[L, L]``: the exclusions that follow from none between ancestors.
        self.excludes = pairs.excludes & ~(inherited | inherited.T | related)

    def children(self, parent: int) -> Group:
        below = ~self.ancestors.any(1) if parent == TOP else self.parents[:, parent]
        return list(np.flatnonzero(below & self.kept).tolist())

    def descendants(self, parent: int) -> Group:
        below = self.kept if parent == TOP else self.ancestors[:, parent]
        return list(np.flatnonzero(below).tolist())


def _search(family: Family, parent: int, tree: _Hierarchy, pairs: LabelPairs) -> None:
    """Try exclusive groups, then groups of children that repel each other, then all children."""
    from scipy.sparse.csgraph import connected_components

    pool, children = tree.descendants(parent), tree.children(parent)
    block = np.ix_(pool, pool)
    excludes = tree.excludes[block] & (tree.nearest[block] == parent)
    rivals = excludes.any(0)
    family.find_exclusions(np.compress(rivals, pool).tolist(), excludes[np.ix_(rivals, rivals)])
    if len(children) < 2:
        return
    among = LabelPairs(family.true[:, children], family.false[:, children], pairs.noise)
    count, component = connected_components(among.repels, directed=False)
    for group in (np.compress(component == number, children).tolist() for number in range(count)):
        if len(group) > 1:
            family.test(group, len(children))
    family.test(children, len(children))


class _Writer:
    """Turns what was found into named rules, and counts each one's support."""

    def __init__(self, true: Flags, false: Flags, signature: Signature) -> None:
        self.true, self.false, self.signature = true, false, signature
        self.findings: dict[str, Finding] = {}
        self._counts: list[Count] = []

    def always(self, labels: Group) -> None:
        if labels:
            rule = And(tuple(self._atoms(labels))) if labels[1:] else self._atoms(labels)[0]
            self._add("always", rule, self.true[:, labels].any(1), self.false[:, labels].any(1))

    def same(self, label: int, twin: int) -> None:
        true, false = self.true[:, [twin, label]].any(1), self.false[:, [twin, label]].any(1)
        first, second = self._atoms([twin, label])
        self._add(f"twin_{label}", first.iff(second), true, true & false)

    def either(self, pair: Group) -> None:
        if not any(count.group == pair and count.low for count in self._counts):
            self._count(Count(pair, 1, 2))

    def family(self, parent: int, children: Group, counts: list[Count]) -> None:
        if parent != TOP:
            holds, (atom,) = self.true[:, parent], self._atoms([parent])
            some = self.true[:, children].any(1)
            rule: Formula = self._any(children).implies(atom)
            broken = some & self.false[:, parent]
            if any(count.low and count.group == children for count in counts):
                rule, some = atom.iff(self._any(children)), some | holds
                broken |= holds & self.false[:, children].all(1)
            self._add(f"kinds_of_{parent}", rule, some, broken)
            covers = [count.group for count in counts if count.low and count.group != children]
            for number, group in enumerate(covers, 1):
                broken = holds & self.false[:, group].all(1)
                self._add(f"needs_{parent}_{number}", atom.implies(self._any(group)), holds, broken)
            # The labels imply their parent, so an upper bound holds in the other rows too.
            counts = [count._replace(low=0) for count in counts if count.high < len(count.group)]
        for count in counts:
            self._count(count)

    def _count(self, count: Count) -> None:
        group, low, high = count
        self._counts.append(count)
        upper = high if high < len(group) else None
        rule = Counts(self.signature, [[label + 1 for label in group]], low, upper)
        trues, falses = self.true[:, group].sum(1), self.false[:, group].sum(1)
        broken = (trues > high) | (len(group) - falses < low)
        bounds = f"exactly {low}" if low == high else f"between {low} and {high}"
        bounds = f"at least {low}" if upper is None else bounds if low else f"at most {high}"
        applies = trues + (falses if low else 0) > 0
        gist = f"{bounds} of {rule.describe(0)}"
        self._add(f"count{len(self._counts)}", rule, applies, broken, gist)

    def _add(
        self, name: str, rule: Formula | Counts, applies: Flags, broken: Flags, gist: str = ""
    ) -> None:
        cases = int((applies | broken).sum())
        self.findings[name] = Finding(rule, cases - int(broken.sum()), cases, gist)

    def _atoms(self, labels: Group) -> list[Atom]:
        places = np.transpose(np.unravel_index(labels, self.signature.shape)).tolist()
        return [Predicate(self.signature.name)(*place) for place in places]

    def _any(self, labels: Group) -> Formula:
        atoms = self._atoms(labels)
        return Or(tuple(atoms)) if atoms[1:] else atoms[0]
