"""Programs that name their weights, and files for them."""

import numpy as np
from safetensors.numpy import save_file

from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import FLOAT_TYPES

ELEMENTS = {dtype_of(type).name: name for name, type in FLOAT_TYPES.items()} | {"bool": "i1"}


def type_of(array):
    element = ELEMENTS.get(array.dtype.name, f"i{8 * array.itemsize}")
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def with_weights(text, weights):
    """Defines a global for each array, and loads them all wherever the text says LOAD."""
    types = {name: type_of(array) for name, array in weights.items()}
    head = "".join(
        f'util.global private @{name} = #stream.parameter.named<"model"::"{name}"> : {type}\n'
        for name, type in types.items()
    )
    loads = "\n".join(f"%{name} = util.global.load @{name} : {t}" for name, t in types.items())
    return head + text.replace("LOAD", loads)


def saved(path, **arrays):
    save_file(arrays, path)
    return path


def linear(rows, depth, columns, name="main"):
    """`x @ w.T`, as PyTorch's linear layer is written."""
    x, w, t, y = (
        f"tensor<{a}x{b}xf32>"
        for a, b in ((rows, depth), (columns, depth), (depth, columns), (rows, columns))
    )
    return f"""func.func @{name}(%x: {x}) -> {y} {{
      LOAD
      %e = tensor.empty() : {t}
      %t = linalg.transpose ins(%w : {w}) outs(%e : {t}) permutation = [1, 0]
      %zero = arith.constant dense<0.0> : {y}
      %y = linalg.matmul ins(%x, %t : {x}, {t}) outs(%zero : {y}) -> {y}
      return %y : {y}
    }}\n"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
