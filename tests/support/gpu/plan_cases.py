"""Programs whose kernels have many candidate plans, each with its answer in float64 NumPy.

No tile divides their sizes. A builder gives the text, the inputs, and a function for the answer.
"""

import re

import numpy as np
from backends.cpu.test_attention import INDICES, program, scores_of
from support.gpu.emulated import WORKLOADS
from support.programs import affine_maps, random_array, softmax_attention, tensor

_SUMS = {"f16": "f32", "bf16": "f32", "i8": "i32"}


def _arrays(shapes, elements):
    rng = np.random.default_rng(1)
    return [random_array(rng, shape, element) for shape, element in zip(shapes, elements)]


def _wide(arrays):
    return (x.astype(float) for x in arrays)


def contraction(spec, element, dynamic="", **sizes):
    """`abs(a * b + c) + d`, which shows a range that starts from `c` or has the epilogue."""
    x, y, z = operands = spec.replace("->", ",").split(",")
    loops, sums = sorted(sizes), _SUMS.get(element, element)
    elements = element, element, sums
    a, b, c = (
        tensor([None if loop in dynamic else sizes[loop] for loop in each], of)
        for each, of in zip(operands, elements)
    )
    kinds = ", ".join('"parallel"' if loop in z else '"reduction"' for loop in loops)
    kind = "i" if element[0] == "i" else "f"
    widen = f"arith.ext{kind.replace('i', 'si')}" if sums != element else "arith.bitcast"
    left, right = ("%left", "%right") if sums != element else ("%x", "%y")
    text = f"""
    func.func @f(%a: {a}, %b: {b}, %c: {c}, %d: {c}) -> {c} {{
      %p = linalg.generic {{indexing_maps = [{affine_maps(loops, *map(", ".join, operands))}],
                            iterator_types = [{kinds}]}}
          ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
        ^bb0(%x: {element}, %y: {element}, %sum: {sums}):
          %left = {widen} %x : {element} to {sums}
          %right = {widen} %y : {element} to {sums}
          %m = arith.mul{kind} {left}, {right} : {sums}
          %s = arith.add{kind} %sum, %m : {sums}
          linalg.yield %s : {sums}
      }} -> {c}
      %q = math.abs{kind} %p : {c}
      %r = arith.add{kind} %q, %d : {c}
      return %r : {c}
    }}"""
    arrays = _arrays([[sizes[loop] for loop in each] for each in (x, y, z, z)], (*elements, sums))

    def answer():
        a, b, c, d = _wide(arrays)
        return np.abs(np.einsum(spec, a, b, optimize=True) + c) + d

    return text, arrays, answer


def convolution(element, batch, side, channels, filters):
    shapes = [
        (batch, side + 2, side + 2, channels),
        (3, 3, channels, filters),
        (batch, side, side, filters),
    ]
    elements = element, element, "f32"
    x, w, y = map(tensor, shapes, elements)
    text = f"""func.func @f(%x: {x}, %w: {w}, %y: {y}) -> {y} {{
      %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : {x}, {w}) outs(%y : {y}) -> {y}
      return %r : {y}
    }}"""
    arrays = _arrays(shapes, elements)

    def answer():
        x, w, y = _wide(arrays)
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
        return np.einsum("nhwcij,ijcf->nhwf", windows, w, optimize=True) + y

    return text, arrays, answer


_REGIONS = {
    "causal": f"""{INDICES} %seen = arith.cmpi sle, %k, %m : index
        %r = arith.select %seen, %s, %hidden : f32""",
    "capped": "%r = math.tanh %s : f32",
}


def attention(kind, element, dynamic="", **sizes):
    """`kind` is plain, causal, capped or masked."""
    sizes, mask = {"b": 1, "g": 1, "n": sizes["d"]} | sizes, element if kind == "masked" else None
    static = {loop: size for loop, size in sizes.items() if loop not in dynamic}
    maps = f"bgmd bsd bsn {'ms' if mask else ''} bgmn"
    text, operands = program("bgmsdn", maps, _REGIONS.get(kind, ""), element, mask, **static)
    arrays = _arrays([[sizes[x] for x in axes] for axes, _ in operands], [of for _, of in operands])

    def answer():
        q, k, v, bias, *_ = _wide(arrays)
        scores = scores_of(q, k[:, None], 0.25) + (bias if mask else 0)
        if kind == "causal":
            scores = np.where(np.tri(sizes["m"], sizes["s"], dtype=bool), scores, -np.inf)
        if kind == "capped":  # the region works in base-2 units
            scores = np.tanh(scores / np.log(2)) * np.log(2)
        return softmax_attention(scores, v[:, None])

    return text, arrays, answer


def softmax(element, rows, length, is_dynamic=False):
    x = tensor([None, None] if is_dynamic else [rows, length], element)
    text = f"""func.func @f(%x: {x}) -> {x} {{
      %r = linalg.softmax dimension(1) ins(%x : {x}) outs(%x : {x}) -> {x}
      return %r : {x}
    }}"""
    arrays = _arrays([(rows, length)], [element])

    def answer():
        weights = np.exp(*_wide(arrays))
        return weights / weights.sum(1, keepdims=True)

    return text, arrays, answer


def layer_norm(element, rows, length):
    text = (WORKLOADS / "rowwise.mlir").read_text().replace("@layernorm", "@f")
    text = re.sub(r"func.func @softmax.*?\n}\n", "", text, flags=re.S).replace("1024", str(length))
    arrays = _arrays([(rows, length), (length,), (length,)], [element] * 3)

    def answer():
        x, gain, bias = _wide(arrays)
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias

    return text, arrays, answer


def transpose(element, *shape):
    x, y = tensor(shape, element), tensor(shape[::-1], element)
    text = f"""func.func @f(%x: {x}) -> {y} {{
      %empty = tensor.empty() : {y}
      %r = linalg.transpose ins(%x : {x}) outs(%empty : {y}) permutation = [1, 0]
      return %r : {y}
    }}"""
    arrays = _arrays([shape], [element])
    return text, arrays, lambda: arrays[0].T
