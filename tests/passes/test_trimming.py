import numpy as np
import pytest
from support.programs import affine_maps, assert_same, random_array, softmax_attention
from support.stages import printed_after

import tilewright

ROOM = 300
CACHE, NEW, QUERY = f"tensor<3x{ROOM}x16xf32>", "tensor<3x?x16xf32>", "tensor<3x3x?x16xf32>"
MAPS = affine_maps("bgmsdn", *map(", ".join, ["bgmd", "bsd", "bsn", "", "ms", "bgmn"]))
DISTANCE = """
    %key = iree_linalg_ext.index 3 : index
    %whole = arith.index_cast %key : index to i32
    %number = arith.sitofp %whole : i32 to f32
    %bias = math.sin %number : f32
    %r = arith.addf %s, %bias : f32"""


def two_layers(element, region="", attributes=""):
    """Both attend over the same caches, whose keys are updated first."""
    mask = f"tensor<?x{ROOM}x{element}>"
    layers = "".join(
        f"""
      %q{n + 1} = iree_linalg_ext.attention {{{attributes}indexing_maps = [{MAPS}],
          decomposition_config = {{use_exp2 = false}}}}
          ins(%q{n}, %keys, %v, %scale, %mask : {QUERY}, {CACHE}, {CACHE}, f32, {mask})
          outs(%q0 : {QUERY}) {{
        ^bb0(%s: f32):
          {region}
          iree_linalg_ext.yield {"%r" if region else "%s"} : f32
      }} -> {QUERY}"""
        for n in range(2)
    )
    return f"""
    func.func @f(%q0: {QUERY}, %k: {CACHE}, %v: {CACHE}, %new: {NEW}, %at: index, %mask: {mask})
        -> {QUERY} {{
      %c1 = arith.constant 1 : index
      %scale = arith.constant 0.25 : f32
      %n = tensor.dim %new, %c1 : {NEW}
      %keys = tensor.insert_slice %new into %k[0, %at, 0] [3, %n, 16] [1, 1, 1] : {NEW} into {CACHE}
      {layers}
      return %q2 : {QUERY}
    }}"""


@pytest.mark.parametrize(("element", "region"), [("i1", ""), ("f32", DISTANCE)], ids=["i1", "f32"])
def test_keys_outside_the_mask_are_not_read(element, region):
    """They are NaN, and so are their values. A region still sees each key's own number."""
    with printed_after("trim-keys") as texts:
        attend = tilewright.compile(two_layers(element, region), threads=2)["f"]
    assert texts[0].count("arith.maxsi %out") == (1 if region else 2)  # searches, for both layers
    rng, numbers = np.random.default_rng(1), np.arange(ROOM)
    for count, at, window in [(1, 0, 9), (1, 170, ROOM), (2, 298, 7), (37, 50, 20), (5, 90, 0)]:
        q, new = random_array(rng, (3, 3, count, 16)), random_array(rng, (3, count, 16))
        k, v = (random_array(rng, (3, ROOM, 16)) for _ in "kv")
        k[:, at : at + count] = new
        age = np.arange(at, at + count)[:, None] - numbers
        is_seen = (age >= 0) & (age < window) & ((age == 0) | (rng.random(age.shape) < 0.8))
        bias = np.where(is_seen, rng.random(age.shape) if region else 0, -np.inf)
        expected = q.astype(float)
        for _ in range(2):
            scores = expected @ k[:, None].swapaxes(-1, -2) / 4 + bias
            expected = softmax_attention(scores + (np.sin(numbers) if region else 0), v[:, None])
        seen = np.flatnonzero(is_seen.any(0))
        is_outside = numbers > seen.max(initial=0)
        if not region:
            is_outside |= numbers < seen.min(initial=0)
        k[:, is_outside] = v[:, is_outside] = np.nan
        actual = attend(q, k, v, new, at, bias.astype(np.float32) if region else is_seen)
        assert_same(actual, expected.astype(np.float32), 2e-5)


def test_a_mask_that_hides_everything_differs_from_having_no_keys():
    text = two_layers("i1", attributes='tilewright.zeroed = "rows without keys", ')
    q, k = np.ones((3, 3, 1, 16), np.float32), np.ones((3, ROOM, 16), np.float32)
    result = tilewright.compile(text)["f"](q, k, k, k[:, :1], 0, np.zeros((1, ROOM), bool))
    assert np.isnan(result).all()
