"""The dlti dialect's attributes, read with no flag, checked and printed as by mlir-opt."""

import random

from support.sweeps import sampled
from support.upstream import mlir_opt_each

from tilewright import dialects
from tilewright.errors import Error
from tilewright.text import print_ir

TABLES = ["map", "dl_spec", "target_device_spec", "target_system_spec"]
KEYS = ['"MPI:comm_world_rank"', '"a"', '"b"', '"\\22>"', '""', "i32", "f64", "index", "none"]
KEYS += ['"dlti.endianness"', '"dlti.stack_alignment"', '"dlti.other"', "vector<2xf32>", "3"]
VALUES = ["1 : i32", "64", "2.5", '"big"', "unit", "[1, i8]", "dense<32> : vector<2xi64>"]
VALUES += ["dense<[64, 32]> : vector<2xi64>", "dense<8> : vector<3xi64>", "#alias"]
VALUES += ["#dlti.function_pointer_alignment<32, function_dependent = false>"]
ALIAS = '#alias = #dlti.dl_entry<"c", 1>\n'


def table(rng, name, depth=0):
    entries = []
    for _ in range(rng.randrange(3)):
        key, value = rng.choice(KEYS), rng.choice(VALUES)
        if depth < 2 and rng.random() < (0.9 if "system" in name else 0.2):
            value = table(rng, rng.choice([*TABLES, *TABLES[2:3] * 6]), depth + 1)
        forms = [f"{key}={value}", f"{key} = {value}", f"#dlti.dl_entry<{key},{value}>", "#alias"]
        entries.append(rng.choice(forms))
    return f"#dlti.{name}<{', '.join(entries)}>"


def program(seed):
    rng = random.Random(seed)
    name = rng.choice(TABLES)
    key = rng.choice([*[f"dlti.{name}"] * 4, f"dlti.{rng.choice(TABLES)}", "my.key"])
    holder = rng.choice(["module attributes {%s} {}", "func.func private @f() attributes {%s}"])
    return ALIAS + holder % f"{key} = {table(rng, name)}"


def ours(text):
    try:
        return print_ir(dialects.parse(text, any_dialect=False))
    except Error:
        return ""


def test_we_accept_refuse_and_print_what_mlir_opt_does():
    texts = list(map(program, range(sampled(600, 5000))))
    outputs = mlir_opt_each(texts)
    assert len(texts) / 4 < sum(map(bool, outputs)) < len(texts) * 3 / 4
    for text, theirs in zip(texts, outputs):
        assert ours(text) == theirs, text
