"""A seeded sample of PyTorch's op_db. `tools/sweep_torch_ops.py` runs all of it."""

import random
import re

from support import outside
from support.sweeps import sampled

torch = outside.module("torch")
outside.module("expecttest")  # which PyTorch's test data imports
refusals = outside.module("tilewright.importers.pytorch.refusals")
table = outside.module("tilewright.importers.pytorch.table")
outside.module("tilewright.importers.pytorch.ops")

SAMPLED = sampled(12, 60)


def test_a_sample_of_the_ops_is_right_or_refused():
    db = outside.module("support.torch_op_db")
    chosen = random.Random(0).sample(db.entries(), SAMPLED)
    found = {(db.name_of(op), label): db.verdict(op, label, 3) for op, label in chosen}
    assert {entry: v for entry, v in found.items() if v[0] in (db.WRONG, db.CRASHED)} == {}
    assert sum(kind == db.RIGHT for kind, _ in found.values()) >= 0.95 * SAMPLED


def overloads():
    for name in torch._C._dispatch_get_all_op_names():
        if match := re.fullmatch(r"aten::(\w+)\.?(\w*)", name):
            yield getattr(getattr(torch.ops.aten, match[1]), match[2] or "default")


def test_each_core_op_is_lowered_decomposed_or_listed_as_refused():
    def is_known(op):
        name = op._schema.name.removeprefix("aten::")
        is_composite = op.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        )
        is_traced_away = is_composite or op._schema.is_mutable or name.startswith("sym_")
        is_decomposed = op in torch._decomp.decomposition_table
        return is_traced_away or is_decomposed or table.lowering_of(op) or name in refusals.REFUSED

    assert [op for op in overloads() if torch.Tag.core in op.tags and not is_known(op)] == []


def test_the_tables_name_only_ops_that_exist():
    names = {name for op in overloads() for name in table.names_of(op)}
    ours = [name for name in table.LOWERINGS if name.startswith("aten::")]
    refused = [f"aten::{name}" for name in refusals.REFUSED]
    assert [name for name in (*ours, *refused) if name not in names] == []
    assert set(ours).isdisjoint(refused)
