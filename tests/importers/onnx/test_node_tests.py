"""A seeded sample of the onnx package's node tests. `tools/sweep_onnx_nodes.py` runs them all."""

import random

from support import outside
from support.sweeps import sampled

onnx = outside.module("onnx")
outside.module("onnxruntime")
table = outside.module("tilewright.importers.onnx.table")
outside.module("tilewright.importers.onnx.ops")
refusals = outside.module("tilewright.importers.onnx.refusals")

MOST_OPS = sampled(100, 1000)


def test_a_test_for_each_of_many_ops_is_right_or_refused():
    nodes, rng = outside.module("support.onnx_nodes"), random.Random(0)
    cases = rng.sample(nodes.cases(), len(nodes.cases()))
    chosen = {}
    for case in cases:
        kinds = [node.op_type for node in case.model.graph.node]
        is_new = len(kinds) == 1 and kinds[0] not in chosen and len(chosen) < MOST_OPS
        if is_new and nodes.passes_in_onnx_runtime(case):
            chosen[kinds[0]] = case
    found = {case.name: nodes.verdict(case, dynamic=rng.random() < 0.3) for case in chosen.values()}
    assert {name: v for name, v in found.items() if v[0] in (nodes.WRONG, nodes.CRASHED)} == {}
    assert sum(kind == nodes.RIGHT for kind, _ in found.values()) >= 0.9 * len(found) > 80


def test_each_op_is_lowered_has_a_body_or_is_listed_as_refused():
    schemas = [
        each for each in onnx.defs.get_all_schemas() if not each.domain and not each.deprecated
    ]
    lacking = {s.name for s in schemas if not (s.has_function or s.has_context_dependent_function)}
    assert lacking - table.LOWERINGS.keys() - {"Constant"} == refusals.REFUSED.keys() & lacking
    assert refusals.REFUSED.keys().isdisjoint(table.LOWERINGS)
