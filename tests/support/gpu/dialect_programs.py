"""Seeded programs of one op of the gpu dialect, in generic form, most of them valid or nearly so.

We refuse what is marked "meaningless", which MLIR overlooks until it lowers it, or for good.
It prints what is "misprinted" without the tokens that it waits for.
"""

import random
from dataclasses import dataclass, field

from support.slips import Slipping

TOKEN = "!gpu.async.token"
SPACES = ["#gpu.address_space<workgroup>", "#gpu.address_space<private>", "3", "1"]
SCALARS = ["i1", "i8", "i32", "i64", "i7", "f16", "bf16", "f32", "f64", "f8E5M2"]
ROWS = [*SCALARS, "vector<4xf32>", "vector<1xi8>", "vector<3xi1>"]
MEMREFS = [
    *("memref<f32>", "memref<4xf32>", "memref<?xf32>", "memref<5xf32, 1>", "memref<4x?xi32>"),
    *("memref<?x?xi32>", "memref<4xvector<2xf32>>", "memref<4xf32, strided<[2]>>"),
    *("memref<?xf32, strided<[?], offset: ?>>", "memref<4xi8, affine_map<(i)[s] -> (i + s)>>"),
]
TYPES = [
    *(*ROWS, *MEMREFS, "index", "index", "ui8", "si32", "complex<f32>", "none", TOKEN, "!llvm.ptr"),
    *("vector<2x2xf32>", "vector<[4]xf32>", "vector<f32>", "vector<4xindex>", "vector<2xui8>"),
    *("tensor<4xf32>", "tensor<*xf32>", "memref<*xf32>", '!gpu.mma_matrix<8x8xf32, "COp">'),
]
ATTRIBUTES = [
    *(
        "1 : i32",
        "2 : i64",
        "3 : index",
        "true",
        "unit",
        '"x"',
        "@a",
        "@a::@b",
        "[]",
        "[{}]",
        "f32",
    ),
    *("#gpu<dim y>", "#gpu<shuffle_mode up>", "array<i32: 1, 2>", "array<i64: 1, 2, 3>"),
]
STRAYS = [
    *("a.b", "gpu.other = 1", "gpu.container_module", "gpu.container_module = 1"),
    *("gpu.known_block_size = array<i32: 1, 2, 3>", "gpu.known_grid_size = array<i32: 1, 2>"),
    "gpu.known_cluster_size = 3",
]
KINDS = "add mul minui minsi minnumf maxui maxsi maxnumf and or xor minimumf maximumf"
ELEMENTWISE = "addf mulf subf maxf minf divf addi muli subi divs divu negatef negates extf"
TARGETS = ["#nvvm.target", '#nvvm.target<chip = "sm_80">', "#rocdl.target"]


@dataclass
class Program(Slipping):
    inputs: list = field(default_factory=list)

    def chance(self, odds=0.5):
        return self.rng.random() < odds

    def pick(self, good, bad=TYPES, mark=None):
        return self.rng.choice(bad if self.slips(mark) else good)

    def maybe(self, *good):
        return self.rng.choice(good) if self.chance() else None

    def case(self, kind, words):
        return f"#gpu<{kind} {self.pick(words.split(), ['other'])}>"

    def values(self, types):
        """New arguments of the function."""
        self.inputs += types
        return [f"%x{len(self.inputs) - len(types) + i}" for i in range(len(types))]

    def op(self, name, operands=(), results=(), properties=None, regions=(), more=(), sizes=None):
        """Each of the parts may be damaged. `sizes` are those of the groups of operands."""
        operands, results, more = list(operands), list(results), list(more)
        given = {key: value for key, value in (properties or {}).items() if value is not None}
        if self.slips():
            # MLIR reads past the operands of a launch that has fewer than its groups count.
            self._damage(self.rng.choice([results if sizes else operands, results]), given)
        if self.slips():
            more.append(self.rng.choice(STRAYS))
        if sizes is not None:
            given["operandSegmentSizes"] = f"array<i32: {', '.join(map(str, sizes))}>"
        inherent = ", ".join(f"{key} = {value}" for key, value in given.items())
        return (
            f'"gpu.{name}"({", ".join(self.values(operands))})'
            + (f" <{{{inherent}}}>" if given else "")
            + (f" ({', '.join(regions)})" if regions else "")
            + f" {{{', '.join(more)}}} : ({', '.join(operands)}) -> ({', '.join(results)})"
        )

    def _damage(self, side, properties):
        rng = self.rng
        match rng.randrange(5):
            case 0 if properties:
                del properties[rng.choice(list(properties))]
            case 1 if properties:
                properties[rng.choice(list(properties))] = rng.choice(ATTRIBUTES)
            case 2 if side:
                side.pop()
            case 3 if side:
                side[rng.randrange(len(side))] = rng.choice(TYPES)
            case _:
                side.append(rng.choice(TYPES))

    def grouped(self, name, groups, *rest, **named):
        flat = [type for group in groups for type in group]
        return self.op(name, flat, *rest, sizes=[len(group) for group in groups], **named)

    def parameters(self):
        return ", ".join(f"%x{i}: {type}" for i, type in enumerate(self.inputs))

    def wrap(self, body):
        self.text = f"func.func @f({self.parameters()}) {{\n{body}\nreturn\n}}"

    def alone(self, *parts, **named):
        self.wrap(self.op(*parts, **named))


def block(types, *ops):
    arguments = ", ".join(f"%b{i}: {type}" for i, type in enumerate(types))
    return "{\n" + "\n".join([f"^entry({arguments}):", *ops]) + "\n}"


def ended(name, types):
    """Ops that make values of these types, and end a block with them."""
    made = [f"%e{i} = builtin.unrealized_conversion_cast to {t}" for i, t in enumerate(types)]
    names = ", ".join(f"%e{i}" for i in range(len(types)))
    return "\n".join([*made, f'"{name}"({names}) : ({", ".join(types)}) -> ()'])


# Inside a kernel


def _index(p, name, has_axis=True):
    properties = {"dimension": p.case("dim", "x y z") if has_axis else None}
    properties["upper_bound"] = p.maybe("32 : index", "0 : index", "-1 : index")
    p.alone(name, [], [p.pick(["index"])], properties)


def _shuffle(p, name):
    type, mode = p.pick(ROWS), p.case("shuffle_mode", "xor up down idx")
    operands = [type, p.pick(["i32"]), p.pick(["i32"])]
    p.alone(name, operands, [p.pick([type]), p.pick(["i1"])], {"mode": mode})


def _rotate(p, name):
    type, width = p.pick(ROWS), p.pick([1, 4, 32, 128], [0, 3, -4])
    offset = p.pick([0, abs(width) // 2], [-1, width, 200])
    properties = {"offset": f"{offset} : i32", "width": f"{width} : i32"}
    p.alone(name, [type], [p.pick([type]), p.pick(["i1"])], properties)


def _broadcast(p, name):
    type, kind = p.pick(TYPES), p.case("broadcast", "first_active_lane specific_lane")
    lane = [p.pick(["i32"])] * (("specific" in kind) != p.slips())
    p.alone(name, [type, *lane], [p.pick([type])], {"broadcast_type": kind})


def _printf(p, name):
    types = [p.pick([*SCALARS, "index", "ui8"]) for _ in range(p.rng.randrange(3))]
    p.alone(name, types, [], {"format": p.pick(['""', '"%d\\n"'], ATTRIBUTES)})


def _dynamic_shared(p, name):
    space = p.pick(SPACES[:1], SPACES)
    layout = p.pick([""], ["strided<[2]>, "], "meaningless")
    shape = p.pick(["?xi8"], ["4xi8", "?xf32", "?xui8"])
    p.alone(name, [], [p.pick([f"memref<{shape}, {layout}{space}>"])])


def _reduction(p, type):
    is_float = "f" in type
    suited = [kind for kind in KINDS.split() if kind in ("add", "mul") or is_float == ("f" in kind)]
    return p.case("all_reduce_op", KINDS if p.slips() else " ".join(suited))


def _all_reduce(p, name):
    type, has_body = p.pick(SCALARS), p.chance()
    arguments = [type, p.pick([type]), *[type] * p.slips()]
    end = ended(p.pick(["gpu.yield"], ["gpu.terminator"]), [p.pick([type]), *[type] * p.slips()])
    body = block(arguments, end) if has_body else "{}"
    if has_body and p.chance(0.2):
        body = block(arguments, "cf.br ^last", "^last:", end)
    kind = _reduction(p, type) if has_body == p.slips() else None
    p.alone(name, [type], [p.pick([type])], {"op": kind, "uniform": p.maybe("unit")}, [body])


def _subgroup_reduce(p, name):
    type = p.pick(ROWS)
    properties = {"op": _reduction(p, type), "uniform": p.maybe("unit")}
    for key in ("cluster_size", "cluster_stride")[p.slips() : p.rng.randrange(3)]:
        properties[key] = f"{p.pick([1, 2, 8, 128], [0, 3, -2])} : i32"
    p.alone(name, [type], [p.pick([type])], properties)


def _terminator(p, name):
    """Each of the three, in the op that it belongs to or in another."""
    types = [p.pick(SCALARS)] * (name != "terminator")
    end = p.op(name, [p.pick([type]) for type in types]) + "\ngpu.barrier" * p.slips()
    made = [f"%x{i} = builtin.unrealized_conversion_cast to {t}" for i, t in enumerate(p.inputs)]
    end, type = "\n".join([*made, end]), types[0] if types else "f32"
    three = ", ".join
    sizes = [
        f"({three(f'%{w}{i}' for i in 'xyz')}) in ({three(f'%{w}s{i} = %n' for i in 'xyz')})"
        for w in "bt"
    ]
    holders = {
        "return": f"gpu.module @m {{ gpu.func @k() -> {type} {{\n{end}\n}} }}",
        "terminator": f"func.func @f(%n: index) {{\n"
        f"gpu.launch blocks{sizes[0]} threads{sizes[1]} {{\n{end}\n}}\nreturn }}",
        "yield": f"func.func @f(%v: {type}) {{\n"
        f"gpu.all_reduce %v {block([type] * 2, end)} : ({type}) -> {type}\nreturn }}",
    }
    p.text = holders[p.pick([name], list(holders))]


# Matrices


def _matrix(p, rows=16, columns=16, elements=("f16", "f32", "i32", "si8", "ui8", "f64"), role=None):
    shape = p.pick([f"{rows}x{columns}"], ["16", "8x8x8", "?x16", "0x3", "8x32"])
    element = p.pick(elements, ["bf16", "i8", "si32", "i32", "ui8", "index", "vector<2xf16>"])
    role = p.pick([role] if role else ["AOp", "BOp", "COp"], ["AOp", "COp", "DOp"])
    return p.pick([f'!gpu.mma_matrix<{shape}x{element}, "{role}">'])


def _indices(p):
    return [p.pick(["index"]) for _ in range(p.rng.choice([2, 2, 2, 1, 0]))]


def _transfer(p, name):
    element = p.pick(
        ["f16", "f32", "f64", "i8", "i32", "vector<4xf16>"], [*ROWS, "vector<2x2xf32>"]
    )
    good = ["", ", 3", ", strided<[?, 1], offset: ?>", ", affine_map<(i, j) -> (i * 64 + j)>"]
    bad = [", strided<[1, 32]>", ", strided<[?, ?]>", ", affine_map<(i, j) -> (j, i)>"]
    good += [", affine_map<(i, j)[s] -> (i * s + j + s)>"]
    bad += [", affine_map<(i, j)[s] -> (i + j * s)>"]
    memref = p.pick([f"memref<32x?x{element}{p.pick(good, bad)}>"])
    properties = {"leadDimension": f"{p.rng.choice([0, 32, -1])} : index"}
    properties["transpose"] = p.maybe("unit")
    if "load" in name:
        p.alone(name, [memref, *_indices(p)], [_matrix(p)], properties)
    else:
        p.alone(name, [_matrix(p, role="COp"), memref, *_indices(p)], [], properties)


def _compute(p, name):
    m, n, k = (p.rng.choice([8, 16]) for _ in "mnk")
    factors = ["f16", "f32", "f64", "si8", "ui8"]
    a, b = _matrix(p, m, k, factors, "AOp"), _matrix(p, k, n, factors, "BOp")
    c = _matrix(p, m, n, ["f16", "f32", "f64", "i32"], "COp")
    properties = {f"{side}_transpose": p.maybe("unit") for side in "ab"}
    p.alone(name, [a, b, c], [_matrix(p) if p.slips() else c], properties)


def _elementwise(p, name):
    operands = [_matrix(p) for _ in range(p.rng.randrange(4))]
    p.alone(name, operands, [_matrix(p)], {"opType": p.case("mma_element_wise", ELEMENTWISE)})


def _element(p, name):
    element = p.rng.choice(["f16", "f32", "i32", "f16", "f32", "i32", "f64", "si8"])
    matrix, scalar = _matrix(p, elements=[element]), p.pick([element])
    if "constant" in name:
        p.alone(name, [scalar], [matrix])
    elif "extract" in name:
        p.alone(name, [matrix, *_indices(p)], [scalar])
    else:
        p.alone(name, [scalar, matrix, *_indices(p)], [_matrix(p) if p.slips() else matrix])


# On the host


def _tokens(p):
    """Those that an op waits for, and the one that it may give."""
    return [[p.pick([TOKEN]) for _ in range(p.rng.randrange(n))] for n in (3, 2)]


def _queued(p, name):
    (after, done), memref = _tokens(p), p.pick(MEMREFS)
    element = next((type for type in ("vector<2xf32>", "i32", "i8") if type in memref), "f32")
    operands = {
        "wait": [],
        "dealloc": [memref],
        "memcpy": [memref, p.pick([memref, memref, memref.replace("4", "?"), *MEMREFS[:4]])],
        "memset": [memref, p.pick([element])],
    }
    p.alone(name, after + operands[name], done)
    if name == "memset" and "<" in p.inputs[-1]:  # MLIR compares only the elements' types
        p.marks.add("meaningless")


def _alloc(p, name):
    (after, done), memref = _tokens(p), p.pick(MEMREFS)
    shape, _, layout = memref.partition(",")
    counts = shape.count("?"), layout.count("?") + layout.count("[s]")
    groups = [[p.pick(["index"]) for _ in range(p.pick([n], [0, 1, 2]))] for n in counts]
    p.wrap(p.grouped(name, [after, *groups], [memref, *done], {"hostShared": p.maybe("unit")}))


def _sizes(p, type):
    """The groups from the grid's sizes to that of shared memory."""
    count = p.pick([0, 3], [1, 2], "meaningless")
    clusters = [[p.pick([type], ["i32", "f32"], "meaningless")] for _ in range(count)]
    sizes = [[p.pick([type], ["i32", "i64", "f32"]) if p.chance(0.3) else type] for _ in range(6)]
    return [*sizes, *clusters, *[[]] * (3 - count), [p.pick(["i32"])] * p.chance()]


def _attributions(p):
    """Their types, and the attribute that counts those of the workgroup."""
    kinds = [
        [
            p.pick([f"memref<4xf32, {p.pick([space, '3'], SPACES)}>", "memref<?xi8>"])
            for _ in range(p.rng.randrange(3))
        ]
        for space in SPACES[:2]
    ]
    count = p.pick([len(kinds[0])], [0, 12])
    return kinds[0] + kinds[1], f"workgroup_attributions = {count} : i64"


def _launch(p, name):
    (after, done), sizes = _tokens(p), _sizes(p, p.pick(["index"], ["i32"]))
    buffers, count = _attributions(p)
    ids = ["index"] * (18 if sizes[8] else 12)
    if p.slips("meaningless"):
        ids, buffers = p.rng.choice([ids[:6], ["i32", *ids[1:]]]), []
    end = p.pick(["gpu.terminator", "cf.br ^b\n^b:\ngpu.terminator"], ["gpu.yield", "gpu.barrier"])
    if after and not done:
        p.marks.add("misprinted")
    names = {key: p.maybe("@a", '@"b c"') for key in ("module", "function")}
    p.wrap(p.grouped(name, [after, *sizes], done, names, [block(ids + buffers, end)], [count]))


def _launch_func(p, name):
    (after, done), sizes = _tokens(p), _sizes(p, p.pick(["index", "i32", "i64"], ["i16", "f32"]))
    types = [p.rng.choice(["f32", "index", "memref<?xf32>"]) for _ in range(p.rng.randrange(3))]
    given = [p.pick([type]) for type in types] + ["f32"] * p.slips()
    good = ["@m::@k", "@m::@k", "@m::@lowered", "@b::@any"]
    bad = ["@none::@k", "@m::@none", "@m::@plain", "@m::@data", "@m::@marked", "@f::@k", "@m"]
    kernel = p.pick([p.pick(good, bad)], ["@b", "@b::@c::@d"], "meaningless")
    groups = [after, *sizes, given, ["!llvm.ptr"] * p.chance(0.2)]
    call = p.grouped(name, groups, done, {"kernel": kernel})
    if p.chance(0.2):  # MLIR looks for the kernel only from directly inside a function
        call = f"scf.execute_region {{\n{call}\nscf.yield\n}}"
        p.marks |= set() if kernel in good and given == types else {"meaningless"}
        p.marks |= {"meaningless"} if "kernel = " + kernel not in call else set()
    p.wrap(call)
    p.text = f"""module attributes {{{p.pick(["gpu.container_module"], ["a.b"])}}} {{
      gpu.binary @b [#gpu.object<#nvvm.target, "">]
      gpu.module @m {{
        gpu.func @k({", ".join(f"%a{i}: {t}" for i, t in enumerate(types))}) kernel {{ gpu.return }}
        gpu.func @plain() {{ gpu.return }}
        llvm.func @lowered() attributes {{gpu.kernel}} {{ llvm.return }}
        llvm.func @marked() attributes {{nvvm.kernel}} {{ llvm.return }}
        memref.global "private" @data : memref<4xf32>
      }}
      {p.text} }}"""


# Modules


def _func(p, name):
    inputs = [p.rng.choice(TYPES) for _ in range(p.rng.randrange(3))]
    is_kernel, (buffers, count) = p.chance(), _attributions(p)
    results = ["f32"] * (is_kernel == p.slips())
    properties = {"function_type": f"({', '.join(inputs)}) -> ({', '.join(results)})"}
    for key, types in (("arg_attrs", inputs), ("res_attrs", results)):
        notes = [p.pick(["{a.b}", "{a.c = 1}"], ["{plain}"]) for _ in range(len(types) + p.slips())]
        properties[key] = p.maybe(f"[{', '.join(notes)}]") if notes else None
    for key in ("block", "grid", "cluster"):
        sizes = p.pick(["1, 2, 3", "0, -1, 1"], ["1, 2", "1, 2, 3, 4"])
        properties[f"known_{key}_size"] = f"array<i32: {sizes}>" if p.chance(0.3) else None
    end = ended("gpu.return", [p.pick([type]) for type in results] + ["f32"] * p.slips())
    body = p.pick([block([p.pick([type]) for type in inputs] + buffers, end)], ["{}"])
    more = [count, *["gpu.kernel"] * is_kernel, p.pick(['sym_name = "k"'], ["a.c"], "meaningless")]
    function = p.op(name, [], [], properties, [body], more)
    p.text = f"{p.pick(['gpu.module'], ['module'])} @m {{\n{function}\n}}"


def _handler(p, targets):
    chosen = p.pick(["", "<0>", f"<{p.rng.choice(targets)}>"], ["<-1>", '<"a">', "<>"])
    return "#gpu.select_object" + chosen


def _place(p, op):
    p.text = p.pick([op], [f"{op}\n{op}", f"func.func @f() {{\n{op}\nreturn\n}}"])


def _module(p, name):
    targets = [p.pick(TARGETS, ["1", "#nvvm.target<O = 7>"]) for _ in range(p.pick([1, 2], [0]))]
    properties = {"sym_name": '"m"', "targets": p.maybe(f"[{', '.join(targets)}]")}
    properties["offloadingHandler"] = p.maybe(_handler(p, TARGETS))
    inside = p.rng.choice(["", "gpu.func @k() { gpu.return }", "gpu.module @inner {}"])
    body = p.pick([block([], inside)], ["{}", block(["f32"]), block([], "^more:")])
    _place(p, p.op(name, [], [], properties, [body]))


def _binary(p, name):
    targets = [p.rng.choice(TARGETS) for _ in range(p.rng.randint(1, 2))]
    labels = ["", "bin = ", "assembly = ", "offload = ", "properties = {a}, ", "kernels = <>, "]
    objects = [
        p.pick([f'#gpu.object<{p.pick([target], ["1"])}, {p.pick(labels, ["ptx = "])}"x">'], ["1"])
        for target in targets
    ]
    handler = p.pick([_handler(p, targets)], ["#gpu.select_object<2>"], "meaningless")
    properties = {"sym_name": '"b"', "objects": f"[{', '.join(objects)}]"}
    more = [f"offloadingHandler = {handler}"]  # MLIR crashes where there is none
    _place(p, p.op(name, [], [], properties, more=more))


MAKERS = {
    **dict.fromkeys(("thread_id", "block_id", "block_dim", "grid_dim", "global_id"), _index),
    **dict.fromkeys(("cluster_id", "cluster_dim", "cluster_block_id"), _index),
    "cluster_dim_blocks": _index,
    **dict.fromkeys(
        ("lane_id", "subgroup_id", "num_subgroups", "subgroup_size"),
        lambda p, name: _index(p, name, has_axis=False),
    ),
    "barrier": lambda p, name: p.alone(name),
    "shuffle": _shuffle,
    "rotate": _rotate,
    "subgroup_broadcast": _broadcast,
    "printf": _printf,
    "dynamic_shared_memory": _dynamic_shared,
    "all_reduce": _all_reduce,
    "subgroup_reduce": _subgroup_reduce,
    **dict.fromkeys(("yield", "return", "terminator"), _terminator),
    **dict.fromkeys(("subgroup_mma_load_matrix", "subgroup_mma_store_matrix"), _transfer),
    "subgroup_mma_compute": _compute,
    "subgroup_mma_elementwise": _elementwise,
    "subgroup_mma_constant_matrix": _element,
    "subgroup_mma_extract_thread_local": _element,
    "subgroup_mma_insert_thread_local": _element,
    **dict.fromkeys(("wait", "dealloc", "memcpy", "memset"), _queued),
    **dict.fromkeys(
        ("host_register", "host_unregister"),
        lambda p, name: p.alone(name, [p.pick(["memref<*xf32>", "memref<*xi8, 1>"])]),
    ),
    "set_default_device": lambda p, name: p.alone(name, [p.pick(["i32"])]),
    "alloc": _alloc,
    "launch": _launch,
    "launch_func": _launch_func,
    "func": _func,
    "module": _module,
    "binary": _binary,
}


def programs(name, count):
    """Some have many mistakes, for the ops that have few places for one."""
    rng, made = random.Random(name), []
    for _ in range(count):
        made.append(program := Program(rng, rng.choice([0.02, 0.06, 0.25])))
        MAKERS[name](program, name)
    return made
