"""Reading converted weights by docs/quantisation.md alone, with no code of Tilewright's."""

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file


def dequantised(path):
    """The arrays of a .safetensors file by their original keys. Narrow matrices become f32."""
    arrays = load_file(path)
    for key in [key.removesuffix(".codes") for key in arrays if key.endswith(".codes")]:
        codes, scales = arrays.pop(f"{key}.codes"), arrays.pop(f"{key}.scales")
        arrays[key] = codes * scales if scales.dtype == np.float32 else _int4(codes, scales)
    return {
        key: array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
        for key, array in arrays.items()
    }


def _int4(codes, scales):
    (axis,) = np.flatnonzero(np.not_equal(codes.shape, scales.shape))
    pairs = codes.view(np.uint8)
    levels = np.stack([pairs & 15, pairs >> 4], axis + 1).astype(np.float32) - 8
    values = levels * np.expand_dims(scales.astype(np.float32), axis)
    return values.reshape(*codes.shape[: axis - 1], -1, *codes.shape[axis + 1 :])
