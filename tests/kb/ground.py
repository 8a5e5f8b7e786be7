"""Decomposing a plug-in, and reading the ground program without the library's own algorithms."""

import numpy as np
import torch

import iltn
from iltn.ground.atoms import Atoms
from iltn.ground.builder import Builder


def decomposed(rule, given=None, shape=None, general=False):
    """The program, and the truths `[given atoms, B]`."""
    signature = rule.signature
    signature = iltn.Signature(signature.name, shape or signature.shape, signature.one_of)
    declared = iltn.Predicate(signature.name, *signature.shape)
    atoms = Atoms([signature], {signature.name: declared})
    builder = Builder(atoms, general)
    builder.begin("rule")
    assert rule.decompose(atoms.literals(signature), builder, rule.prepare(given or {}))
    program, truths, _ = builder.finish()
    batch = len(next(iter(given.values()))) if given else 1
    rows = [part.expand(-1, batch).bool() for part in truths]
    return program, torch.cat([torch.zeros(0, batch, dtype=torch.bool), *rows]).numpy()


def broken(program, given, worlds, grounds):
    """Booleans `[worlds, grounds]`: some row of that ground constraint fails."""
    state = np.zeros((program.size, len(worlds)), dtype=bool)
    state[: program.atoms.count] = worlds.flatten(1).T.bool().numpy()
    state[program.atoms.count : program.atoms.count + program.given] = given[:, None]
    failed = np.zeros((grounds, len(worlds)), dtype=bool)
    for table in program.tables:
        count = (state[table.literals >> 1] ^ (table.literals & 1 == 1)[..., None]).sum(1)
        most = np.inf if table.at_most is None else table.at_most
        holds = (count >= table.at_least) & (count <= most)
        if table.output is None:
            np.logical_or.at(failed, table.binding["number"], ~holds)
        else:
            state[table.output : table.output + len(table)] = holds
    return torch.from_numpy(failed.T)


def propagated(program, given, possible):
    """The values `[variables, values]` that unit propagation leaves, or None at a conflict."""
    literals = 2 * np.arange(possible.numel()).reshape(possible.shape)
    clauses = literals.tolist()
    clauses += [[a ^ 1, b ^ 1] for row in literals.tolist() for a in row for b in row if a < b]
    for table in program.tables:
        for place, row in enumerate(table.literals.tolist()):
            if table.output is not None:
                assert table.is_clauses
                output = 2 * (table.output + place)
                clauses += [[output ^ 1, *row], *([output, x ^ 1] for x in row)]
            elif table.is_clauses:
                clauses.append(row)
    true = {int(x) ^ 1 for x in literals[~possible.numpy()]}
    true |= {2 * (program.atoms.count + i) + (not truth) for i, truth in enumerate(given)}
    size = -1
    while size < (size := len(true)):
        for clause in clauses:
            if not (left := {x for x in clause if x ^ 1 not in true}):
                return None
            if len(left) == 1:
                true |= left
    return torch.tensor([[x ^ 1 not in true for x in row] for row in literals.tolist()])
