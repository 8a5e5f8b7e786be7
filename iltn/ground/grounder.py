"""From a knowledge base and one call's inputs to a ground program and the numbers it reads."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from ..logic import (
    Boolean,
    Constraint,
    Counts,
    Formula,
    GroundingError,
    KnowledgeBase,
    Signature,
    Term,
)
from ..logic.constraints.constraint import Instance, flat_batch
from ..logic.constraints.literals import Mask
from ..logic.devices import moved_to
from ..logic.engine.clauses import fixed_clause
from ..logic.engine.one_of import one_of_rules
from ..logic.engine.padding import guarded_predicates
from ..logic.engine.rules import lower_constraint
from ..logic.engine.scene import Scene
from ..logic.modes import is_plain_eager, ordinary_tensors, pinned, run_while_compiling
from ..logic.vocabulary import naming
from .atoms import Atoms
from .batch import Batch, Beliefs, read_by_rules, reading_steps, unread_atoms
from .builder import Builder
from .formulas import FormulaGrounder
from .givens import Given, Givens
from .kernels import Kernels
from .program import Program
from .reuse import Numbers, Recipe, Reusable, ReusablePrograms

_REMEMBERED_SHAPES = 8

Shapes = tuple[tuple[str, tuple[int, ...], bool], ...]


class Options(NamedTuple):
    """How to ground."""

    #: Count a given truth as true above 0.5, instead of as a probability.
    crisp: bool = False
    #: Write a program that does not depend on what the given tensors with a batch hold.
    general: bool = False
    #: Write plug-ins as counts and gates wherever they can be.
    decompose: bool = False
    #: Keep a large clause only where an answer has made each of its literals false.
    lazy: bool = False


class Grounded(NamedTuple):
    """A ground program, with what it reads of each sample of a batch."""

    program: Program
    kernels: Kernels
    #: ``[given, B]``: the truth of each given atom.
    truths: Tensor
    #: ``[costs, B]``: what the soft rows cost.
    costs: Tensor
    #: Booleans ``[atoms, B]``: the atoms that the guards keep from every rule, if any may be.
    padding: Tensor | None
    #: What each factor has prepared, by the name of its rule.
    instances: Mapping[str, Instance]
    given: Givens

    def select(self, samples: Tensor) -> Grounded:
        """The same for some samples."""
        if not (len(self.truths) or len(self.costs) or self.given.batched or self.instances):
            # These have no entries, or the same for every sample.
            parts = (self.truths, self.costs, self.padding)
            shared = (None if p is None else p[:, :1].expand(-1, len(samples)) for p in parts)
            return Grounded._make([*self[:2], *shared, *self[5:]])
        return self._replace(
            truths=self.truths.index_select(1, samples),
            costs=self.costs.index_select(1, samples),
            padding=None if self.padding is None else self.padding.index_select(1, samples),
            instances={
                name: tuple(part.index_select(0, samples) for part in instance)
                for name, instance in self.instances.items()
            },
            given=self.given.select(samples),
        )


class Grounder:
    """Grounds one knowledge base, and remembers the programs that shapes alone decide."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb = kb
        self._plugins = {n: rule for n, rule in kb.rules.items() if isinstance(rule, Constraint)}
        #: The given tensors that only factors read, so that no program or padding depends on them.
        self._instance_names = {
            name for name, symbol in kb.vocabulary.symbols.items() if symbol.role == "given tensor"
        }.difference(*[rule.given for rule in self._plugins.values() if rule.skips_padding])
        self._guards = bool(guarded_predicates(kb.rules))
        #: The soft rules whose instances all cost the same. Their costs come first.
        self._uniform = [name for name, cost in kb.costs.items() if not isinstance(cost, Term)]
        self._predicates, self._kept = kb.open_predicates, len(kb.groundings)
        self._remembered: dict[str, Grounded] = {}
        self._reusable = ReusablePrograms()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type[Grounder], tuple[KnowledgeBase]]:
        return Grounder, (self.kb,)  # What it remembers is only a cache.

    def batch(self, logits: Beliefs, given: Given | Grounded | None = None) -> Batch:
        """Check one call's inputs. In place of given facts, it takes what was made of them."""
        if len(self.kb.groundings) != self._kept:
            self._predicates, self._kept = self.kb.open_predicates, len(self.kb.groundings)
        facts = given.given if isinstance(given, Grounded) else given or {}
        return Batch(self.kb, self._predicates, logits, facts)

    def ground(
        self,
        atoms: Atoms,
        given: Givens,
        like: Tensor,
        options: Options = Options(),  # noqa: B008
        refuted: Mask | None = None,
    ) -> Grounded:
        """Ground for logits that are ``like [atoms, B]``.

        If grounding is lazy, ``refuted [2 * atoms]`` has the literals that answers have made false.
        """
        groundings, samples = given.groundings, like.shape[1]
        instances = {
            name: plugin.prepare({n: self._instance(n, groundings, like) for n in plugin.given})
            for name, plugin in self._plugins.items()
            if not isinstance(plugin, Counts)
        }
        ignored = () if options.decompose else self._instance_names
        if refuted is not None or any(name not in ignored for name in groundings):
            reused = self._reused(atoms, given, like, options) if options.general else None
            grounded = reused or self._ground(atoms, given, like, instances, options, refuted)
        else:
            signatures = atoms.signatures.values()
            shapes = tuple((s.name, tuple(map(pinned, s.shape)), s.one_of) for s in signatures)
            key = self._remember(shapes, like.device, like.dtype, tuple(options))
            grounded = self._remembered.get(key) or self.ground(atoms, given, like, options)
        program, kernels, truths, costs, padding, _, _ = grounded
        if self._uniform:
            each = (self.kb.costs[name] for name in self._uniform)
            uniform = [
                cost().to(like) if callable(cost) else like.new_full((), cast(float, cost))
                for cost in each
            ]
            costs = torch.cat([torch.stack(uniform)[:, None].expand(-1, costs.shape[1]), costs])
        truths, costs = truths.expand(-1, samples), costs.expand(-1, samples)
        padding = None if padding is None else padding.expand(-1, samples)
        instances = {name: instances[name] for name in program.factors}
        if torch.compiler.is_compiling():
            kernels.build()
        return Grounded(program, kernels, truths, costs, padding, instances, given)

    def _instance(self, name: str, groundings: Given, like: Tensor) -> Tensor:
        if name not in groundings:
            raise ValueError(f"the rules need given={{{name!r}: ...}}")
        tensor = torch.as_tensor(groundings[name], device=like.device)
        rank = self.kb.vocabulary.symbols[name].rank
        if tensor.dim() < rank:
            raise ValueError(f"one sample of {name} has {rank} axes, got {list(tensor.shape)}")
        return flat_batch(tensor, (like.shape[1],), rank)

    @run_while_compiling
    def _remember(
        self, shapes: Shapes, device: torch.device, dtype: torch.dtype, options: tuple[bool, ...]
    ) -> str:
        """Ground for these shapes if need be, and give the key under which that is kept."""
        if len(self._plugins) == len(self.kb.rules):  # The other options concern formulas.
            options = Options(decompose=Options(*options).decompose)
        key = repr((shapes, device, dtype, tuple(options)))
        with self._lock:
            if key not in self._remembered:
                if len(self._remembered) >= _REMEMBERED_SHAPES:
                    del self._remembered[next(iter(self._remembered))]
                atoms = Atoms([Signature(*shape) for shape in shapes], self._predicates)
                with ordinary_tensors():
                    like = torch.zeros((), device=device, dtype=dtype).expand(atoms.count, 1)
                    instances = {n: p.prepare({}) for n, p in self._plugins.items() if not p.given}
                    grounded = self._ground(atoms, Givens({}), like, instances, Options(*options))
                self._remembered[key] = grounded
        return key

    def _reused(
        self, atoms: Atoms, given: Givens, like: Tensor, options: Options
    ) -> Grounded | None:
        """What :meth:`_ground` gives, from the program of an earlier batch, if one can serve."""
        if options.lazy or not is_plain_eager() or any(p.given for p in self._plugins.values()):
            return None
        scene = self._scene(atoms, given, like)
        specs = tuple(scene.layout.specs.values())
        key = specs, scene.layout.setting[:3], options
        if any(spec.is_callable for spec in specs):
            return None  # It must not be run on what the guards exclude.
        with self._lock:
            record = partial(self._recorded, atoms, given, like, options)
            found = self._reusable.find(key, scene.sources, record)
        if not found or (numbers := found.recipe.numbers(scene.sources)) is None:
            return None
        return _with_numbers(found.program, found.kernels, numbers, scene, like, given)

    def _recorded(
        self, atoms: Atoms, given: Givens, like: Tensor, options: Options
    ) -> Reusable | None:
        builder = Builder(atoms, True, len(self._uniform), options.crisp)
        builder.origins = {}
        with ordinary_tensors(), torch.no_grad():
            instances = {name: plugin.prepare({}) for name, plugin in self._plugins.items()}
            scene = self._scene(atoms, given, like)
            try:
                self._write(builder, scene, instances, options)
                program, read = builder.finish()[0], reading_steps(scene, atoms)
            except GroundingError:  # Grounding with the guards tells whether they excuse it.
                return None
            recipe = Recipe.of(scene, builder, read)
        return recipe and Reusable(program, Kernels(program, like.device), recipe)

    def _scene(self, atoms: Atoms, given: Givens, like: Tensor) -> Scene:
        blanks = {name: like.new_zeros(()).expand(s.shape) for name, s in atoms.signatures.items()}
        return self.kb.scene(**blanks, **given.groundings)

    def _ground(
        self,
        atoms: Atoms,
        given: Givens,
        like: Tensor,
        instances: Mapping[str, Instance],
        options: Options,
        refuted: Mask | None = None,
    ) -> Grounded:
        merge = options.crisp or not given.everything
        builder = Builder(atoms, options.general, len(self._uniform), merge)
        needs_scene = len(self._plugins) < len(self.kb.rules) or self._guards
        scene = self._scene(atoms, given, like) if needs_scene else None
        self._write(builder, scene, instances, options, refuted)
        program, truths, costs = builder.finish()
        read = read_by_rules(scene, atoms) if scene and self._guards else {}
        kernels = Kernels(program, like.device)
        return _with_numbers(program, kernels, Numbers(truths, costs, read), scene, like, given)

    def _write(
        self,
        builder: Builder,
        scene: Scene | None,
        instances: Mapping[str, Instance],
        options: Options,
        refuted: Mask | None = None,
    ) -> None:
        atoms = builder.atoms
        for name, plugin in self._plugins.items():
            builder.begin(name, self._uniform.index(name) if name in self.kb.costs else None)
            if plugin.signature.name not in atoms.signatures:
                raise ValueError(
                    f"a plug-in constrains {plugin.signature.name}, so it needs logits; "
                    "infinite ones will fix it"
                )
            with naming(name):
                wanted = options.decompose or isinstance(plugin, Counts)
                literals = atoms.literals(plugin.signature)
                if not (wanted and plugin.decompose(literals, builder, instances.get(name, ()))):
                    builder.factors[name] = plugin
        if scene:
            if options.lazy and refuted is None:
                refuted = np.zeros(2 * atoms.count, dtype=bool)
            self._write_formulas(scene, builder, options.crisp, refuted)

    def _write_formulas(
        self, scene: Scene, builder: Builder, crisp: bool, refuted: Mask | None
    ) -> None:
        spans, plain = builder.atoms.spans, {}
        for name, rule in self.kb.rules.items():
            if not isinstance(rule, Formula):
                continue
            cost = self.kb.costs.get(name)
            with naming(name):
                # A clause over fixed atoms needs no joins, which matters when there are thousands.
                literals = fixed_clause(scene.layout, rule) if cost is None else None
                if literals and all(predicate in spans for predicate, _ in literals):
                    plain[name] = [2 * spans[predicate][0] + own for predicate, own in literals]
                    continue
                builder.begin(name, self._uniform.index(name) if name in self._uniform else None)
                grounder = FormulaGrounder(scene, builder, rule, cost, crisp, refuted)
                if cost is None:
                    grounder.write_hard()
                else:
                    grounder.write_soft(cost if isinstance(cost, Term) else None)
        builder.require_clauses(plain)
        if crisp:
            for name, rule in one_of_rules(scene.planner.crisp, scene.rules, spans).items():
                builder.begin(name)
                (valid,) = scene.compute([lower_constraint(scene.reader, rule, Boolean())])
                builder.require(builder.given(valid.all(-1).reshape(1, -1))[:, None])


def _with_numbers(
    program: Program,
    kernels: Kernels,
    numbers: Numbers,
    scene: Scene | None,
    like: Tensor,
    given: Givens,
) -> Grounded:
    samples = math.prod(scene.batch_shape) if scene else 1
    padding = unread_atoms(numbers.read, program.atoms, samples, like.device)
    truths, costs = _joined(numbers.truths, like), _joined(numbers.costs, like)
    return Grounded(program, kernels, truths, costs, padding, {}, given)


def _joined(tables: Sequence[Tensor], like: Tensor) -> Tensor:
    """``[rows, B]``, or ``[rows, 1]`` if the samples share every table."""
    width = like.shape[1] if any(table.shape[1] != 1 for table in tables) else 1
    parts = [moved_to(like.device, table).to(like.dtype).expand(-1, width) for table in tables]
    return torch.cat([like.new_empty(0, width), *parts])
