"""The value of a rule by the plain evaluator, which defines its meaning and rewrites nothing."""

from iltn.logic.engine.frames import Frame
from iltn.logic.engine.plain import Evaluator


def plain_value(kb, **groundings):
    (rule,), scene = kb.rules.values(), kb.scene(**groundings)
    reader, frame = scene.reader, Frame(scene.layout.sorts(rule))
    value = Evaluator(reader, kb.semantics, kb.p).truth(rule, frame)
    return kb.semantics.decode(scene.compute([reader.expand(value, reader.batch).data])[0])
