"""Small graphs, written as exporters write them, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from support import outside

import tilewright
from tilewright.backends.function import profile
from tilewright.errors import RunError, UnsupportedError

onnx, onnxruntime = outside.module("onnx"), outside.module("onnxruntime")
RANDOM = np.random.default_rng(0)


def model(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n'
    found = onnx.parser.parse_model(header + text)
    found.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), k) for k, x in weights.items()
    )
    return found


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def check(graph, *calls, target="cpu", tolerance=1e-5):
    """Gives the kernels of the last call."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    function = tilewright.compile(graph, target=target)["main"]
    for inputs in calls:
        named = {each.name: np.asarray(x) for each, x in zip(session.get_inputs(), inputs)}
        found = function(**named)
        for ours, theirs in zip(
            found if isinstance(found, tuple) else [found], session.run(None, named), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    return profile(function, list(named.values()))


def test_arithmetic_on_shapes_costs_no_kernel():
    graph = model(
        """g (float[b, n, 12] x) => (float[b, n, 3, 4] y) {
          shape = Shape(x)
          rows = Gather(shape, first_two)
          heads = Concat<axis = 0>(rows, three, rest)
          split = Reshape(x, heads)
          own = Shape(split)
          width = Slice(own, three, end)
          real = Cast<to = 1>(width)
          root = Sqrt(real)
          ones = ConstantOfShape<value = int64[1] {1}>(four)
          is_open = Equal(own, rest)
          wanted = Where(is_open, ones, own)
          scale = Expand(root, wanted)
          y = Div(split, scale)
        }""",
        first_two=[0, 1],
        three=[3],
        four=[4],
        rest=[-1],
        end=[2**63 - 1],
    )
    assert len(check(graph, [floats(1, 1, 12)], [floats(2, 5, 12)])) == 1
    assert "?x?x3x4xf32" in repr(tilewright.compile(graph)["main"])


def test_a_dynamic_size_may_be_broadcast():
    graph = model(
        """g (float[a, b] x, float[c, d] y, float[3, 1] z) =>
            (float[?, ?] s, float[3, ?] t) { s = Add(x, y) t = Mul(s, z) }"""
    )
    shapes = [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((1, 1), (1, 5)), ((3, 0), (1, 1))]
    check(graph, *([floats(*a), floats(*b), floats(3, 1)] for a, b in shapes))
    with pytest.raises(RunError, match="cannot be broadcast"):
        tilewright.compile(graph)["main"](floats(3, 4), floats(3, 5), floats(3, 1))


def test_a_slice_of_an_empty_table_is_broadcast_with_one_row():
    text = """g (float[n] x, float[m] table) => (float[?] y) {
        size = Shape(x) rows = Slice(table, zero, size) y = Add(x, rows) }"""
    check(model(text, zero=[0]), [floats(1), floats(0)], [floats(3), floats(5)])


def test_sizes_of_one_name_must_agree():
    function = tilewright.compile(
        model("g (float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }")
    )["main"]
    with pytest.raises(RunError, match="y has size 3 in dimension 0, but n is 2"):
        function(floats(2), floats(3))


def test_slices_with_any_limits():
    text = """g (float[n] x, int64[1] a, int64[1] b) =>
        (float[?] y, float[?] z) { y = Slice(x, a, b, axes, up) z = Slice(x, a, b, axes, down) }"""
    limits = [-(2**63), -9, -5, -2, 0, 1, 4, 5, 2**31]
    calls = [[floats(n), [a], [b]] for n in (0, 5) for a in limits for b in limits[:-1]]
    check(model(text, axes=[0], up=[2], down=[-2]), *calls)


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_loops_and_branches(target):
    graph = model(
        """g (float[n] x, int64 trips, float limit) => (float[?] last, float[?, n] rows) {
          goes = Constant<value = bool {1}>()
          last, rows = Loop(trips, goes, x) <body = step (int64 i, bool c, float[?] so_far) =>
              (bool on, float[?] longer, float[n] row) {
            total = ReduceSumSquare<keepdims = 0>(so_far)
            on = Less(total, limit)
            real = Cast<to = 1>(i)
            row = Mul(x, real)
            longer = If(on) <then_branch = a () =>
                (float[?] grown) { grown = Concat<axis = 0>(so_far, row) },
                             else_branch = b () => (float[?] same) { same = Neg(so_far) }>
          }>
        }"""
    )
    calls = [
        (floats(n), trips, np.float32(limit))
        for n, trips, limit in [(3, 20, 1e9), (2, 50, 40), (1, 1, 0)]
    ]
    check(graph, *calls, target=target)


def test_a_model_may_define_functions_and_be_older_than_operator_set_13():
    graph = model(
        """g (float[n, 2, 3] x) =>
            (float[n, 2, 3] y) { t = local.Scaled<by = 3.0>(x) y = Add(t, w) }
        <domain: "local", opset_import: ["": 21]>
        Scaled <by> (a) => (b) { c = Constant<value_float: float = @by>() b = Mul(a, c) }""",
        w=floats(2, 3),
    )
    check(graph, [floats(2, 2, 3)])
    old = """g (float[n, 2, 300] x) =>
        (float[n, 1, 2, 300] y) {
        a = Add(x, w) s = Softmax<axis = 1>(a) y = Unsqueeze<axes = [1]>(s) }"""
    check(model(old, 9, w=floats(2, 300)), [floats(2, 2, 300)])


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "y = BatchNormalization(x, two, two, two, two)"),
        (9, "y = Upsample(x, larger)"),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (9, "y, places = TopK<k = 2>(x)"),
        (10, "y = Resize(x, scales)"),
        (10, 'y = Resize<mode = "linear">(x, scales)'),
        (10, 'y = Pad<mode = "reflect", pads = [0, 0, 1, 2, 0, 0, 2, 1], value = 0.0>(x)'),
        (10, "y = Pad<pads = [0, 0, 1, 2, 0, 0, 2, 1], value = 2.5>(x)"),
        (10, "d = Dropout(x) y = Clip<max = 0.5>(d)"),
        (11, "a, b = Split<axis = 1, split = [1, 1]>(x) y = Sub(a, b)"),
        (12, "y = LogSoftmax<axis = 2>(x)"),
        (13, "y = LayerNormalization(x, slope)"),
        (13, "y = PRelu(x, slope)"),
    ],
)
def test_older_forms_of_ops(opset, node):
    graph = model(
        f"g (float[1, 2, n, 7] x) => (float[?, ?, ?, ?] y) {{ {node} }}",
        opset,
        scales=np.float32([1, 1, 2.5, 0.6]),
        larger=np.float32([1, 1, 2.5, 3]),
        two=np.float32([0.5, 2]),
        slope=floats(7),
    )
    check(graph, [floats(1, 2, 5, 7)])


def test_a_form_older_than_operator_set_7_is_refused():
    text = "g (float[2, 2] x, float[2] b) => (float[2, 2] y) { y = Add<broadcast = 1>(x, b) }"
    with pytest.raises(UnsupportedError, match="before operator set 7"):
        tilewright.compile(model(text, 6))


def test_a_tie_between_nearest_pixels_survives_rounding():
    text = """g (float[n] x) => (float[4] y) { y = Resize<nearest_mode = "round_prefer_ceil",
        coordinate_transformation_mode = "asymmetric">(x, "", "", size) }"""
    check(model(text, size=[4]), [floats(7)])


@pytest.mark.parametrize(("end", "step"), [(-(2**63), -(2**63)), (2**63 - 1, 2**63 - 1)])
def test_a_slice_with_an_endless_step(end, step):
    text = "g (float[n] x) => (float[?] y) { y = Slice(x, one, end, axes, step) }"
    function = tilewright.compile(model(text, one=[1], end=[end], axes=[0], step=[step]))["main"]
    x = floats(5)
    np.testing.assert_array_equal(function(x), x[1:end:step])


def test_a_short_time_transform_of_a_matrix_as_pytorch_exports_it():
    text = "g (float[b, n] x) => (float[b, ?, 5, 2] y) { t = Mul(x, x) y = STFT(t, hop, window) }"
    x, window = floats(2, 30), floats(8)
    found = tilewright.compile(model(text, hop=4, window=window))["main"](x)
    frames = np.lib.stride_tricks.sliding_window_view(x * x, 8, axis=1)[:, ::4]
    np.testing.assert_allclose(found @ [1, 1j], np.fft.rfft(frames * window), atol=1e-4)


def test_an_empty_axis_has_no_largest_element():
    function = tilewright.compile(model("g (float[n] x) => (int64[1] y) { y = ArgMax(x) }"))["main"]
    with pytest.raises(RunError, match="an empty axis"):
        function(floats(0))


def test_an_empty_sequence_ends_in_zeros():
    text = """g (float[t, 2, 3] x, int32[2] lengths, float[1, 2, 2] first) => (float[1, 2, 2] last)
        { y, last = RNN<hidden_size = 2>(x, w, r, "", lengths, first) }"""
    graph = model(text, w=floats(1, 2, 3), r=floats(1, 2, 2))
    check(graph, [floats(3, 2, 3), np.int32([0, 2]), floats(1, 2, 2)])


def test_pytorchs_squeeze_of_a_dynamic_size():
    graph = model(
        """g (float[n, 3] x) => (float[3] y) {
          size = Shape<end = 1>(x)
          is_one = Equal(size, one)
          y = If(is_one) <then_branch = a () => (float[3] row) { row = Squeeze(x, axes) },
                          else_branch = b () => (float[n, 3] same) { same = Identity(x) }>
        }""",
        one=[1],
        axes=[0],
    )
    check(graph, [floats(1, 3)])
    with pytest.raises(RunError, match="whose size must be 1"):
        tilewright.compile(graph)["main"](floats(2, 3))


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_random_numbers_differ_by_node_trip_and_call(target):
    stats = outside.module("scipy.stats")
    graph = model(
        """g (float[n] x) => (float[n] a, float[n] b, float[2, n] rows, float[n] hits) {
          a = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
          b = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
          rows = Loop(two, "") <body = step (int64 i, bool c) => (bool on, float[n] row) {
            on = Identity(c)
            row = RandomUniformLike<low = -1.0, high = 3.0>(x)
          }>
          hits = Bernoulli(x)
        }""",
        two=2,
    )
    function, x = tilewright.compile(graph, target=target)["main"], np.full(2000, 0.2, np.float32)
    (a, b, rows, hits), (later, *_) = function(x), function(x)
    assert stats.kstest(a, "norm", (1, 2)).pvalue > 0.001
    assert stats.kstest(rows.ravel(), "uniform", (-1, 4)).pvalue > 0.001
    assert hits.mean() == pytest.approx(0.2, abs=0.04)
    assert abs(np.corrcoef([a, b, later, *rows, np.roll(a, 1)]) - np.eye(6)).max() < 0.1
    np.testing.assert_array_equal(tilewright.compile(graph, target=target)["main"](x)[0], a)


SPELT_OUT = """g (float[b, 2, n, 8] q, float[b, 2, m, 8] k, float[b, 2, m, 8] v,
    float[c, 1, i, j] mask) =>
    (float[b, 2, n, 8] y) {
  turned = Transpose<perm = [0, 1, 3, 2]>(k)
  product = MatMul(q, turned)
  scaled = Mul(product, scale)
  scores = Add(scaled, mask)
  weights = Softmax(scores)
  is_nan = IsNaN(weights)
  safe = Where(is_nan, zero, weights)
  y = MatMul(%s, v)
}"""


@pytest.mark.parametrize("weights", ["weights", "safe"])
def test_attention_in_separate_nodes_is_one_kernel(weights):
    mask = floats(1, 1, 5, 7)
    mask[0, 0, 0], mask[0, 0, 1, 2], mask[0, 0, 2, 3] = -np.inf, np.nan, np.inf
    graph = model(SPELT_OUT % weights, scale=np.float32(0.3), zero=np.float32(0))
    function, inputs = (
        tilewright.compile(graph)["main"],
        [floats(2, 2, 5, 8), *floats(2, 2, 2, 7, 8), mask],
    )
    with np.errstate(invalid="ignore"):
        scores = (inputs[0] @ inputs[1].swapaxes(2, 3)).astype(np.float64) * 0.3 + mask
        powers = np.exp(scores - scores.max(3, keepdims=True))
        expected = powers / powers.sum(3, keepdims=True)
    expected = np.nan_to_num(expected) if weights == "safe" else expected
    np.testing.assert_allclose(function(*inputs), expected @ inputs[2], atol=1e-5)
    assert sum("attention" in kernel.name for kernel in profile(function, inputs)) == 1


@pytest.mark.parametrize("target", ["cpu", "cuda-emulator"])
@pytest.mark.parametrize("image", ["h, w", "5, 7"])
def test_attention_among_the_pixels_of_an_image_is_one_kernel(image, target):
    text = f"""g (float[b, {image}, 16] x) => (float[b, n, 16] y) {{
      image = Tanh(x)
      tokens = Reshape(image, flat)
      keys = MatMul(tokens, w)
      turned = Transpose<perm = [0, 2, 1]>(keys)
      scores = MatMul(tokens, turned)
      weights = Softmax(scores)
      y = MatMul(weights, keys)
    }}"""
    graph = model(text, flat=[0, -1, 16], w=floats(16, 16) / 4)
    kernels = check(graph, [floats(2, 5, 7, 16)], target=target)
    assert sum("attention" in kernel.name for kernel in kernels) == 1


def test_attention_to_a_past_whose_sizes_have_other_names_is_one_kernel():
    graph = model(
        """g (float[b, n, 8] x, float[c, p, 8] old_keys, float[d, q, 8] old_values) =>
            (float[b, n, 8] y) {
          keys = Concat<axis = 1>(old_keys, x)
          values = Concat<axis = 1>(old_values, x)
          turned = Transpose<perm = [0, 2, 1]>(keys)
          scores = MatMul(x, turned)
          weights = Softmax(scores)
          y = MatMul(weights, values)
        }"""
    )
    kernels = check(graph, [floats(2, 3, 8), *floats(2, 2, 5, 8)])
    assert sum("attention" in kernel.name for kernel in kernels) == 1


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2, shape).astype(dtype)


@pytest.mark.parametrize(
    ("op", "x", "w", "axis"),
    [
        ("MatMul", (40, 64), (64, 48), 1),
        ("Gemm<transB = 1>", (40, 64), (48, 64), 0),
        ("Conv<pads = [1, 1, 1, 1]>", (1, 16, 9, 9), (48, 16, 3, 3), 0),
    ],
)
def test_a_product_of_dequantised_tensors_is_one_of_integers(op, x, w, axis):
    graph = model(
        f"""g (float{list(x)} x) => (float{["?"] * len(x)} y) {{
          q = QuantizeLinear(x, step, zero)
          a = DequantizeLinear(q, step, zero)
          b = DequantizeLinear<axis = {axis}>(w, steps)
          y = {op}(a, b)
        }}""".replace("'", ""),
        step=np.float32(0.03),
        zero=np.uint8(120),
        w=integers(np.int8, *w),
        steps=abs(floats(48)) / 99,
    )
    kernels = check(graph, [floats(*x)], tolerance=1e-4)
    assert any("i32 register tile" in kernel.plan for kernel in kernels)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["", ", zeros"])
def test_packed_weights(bits, zeros):
    text = f"""g (float[n, 40] x) =>
        (float[n, 6] y) {{
        y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {bits},
        block_size = 16>(x, w, steps{zeros}) }}"""
    packed = {
        name: RANDOM.integers(0, 256, shape, np.uint8)
        for name, shape in [("w", (6, 3, 2 * bits)), ("zeros", (6, -(-3 * bits // 8)))]
    }
    check(
        model(text, steps=floats(6, 3) / 99, **packed),
        [floats(1, 40)],
        [floats(5, 40)],
        tolerance=1e-4,
    )


def test_packed_weights_with_whole_blocks_zero_points_as_floats_and_a_bias():
    text = """g (float[2, n, 64] x) => (float[2, n, 6] y) {
      y = com.microsoft.MatMulNBits<K = 64, N = 6, bits = 4,
      block_size = 32>(x, w, steps, zeros, "", bias) }"""
    packed = RANDOM.integers(0, 256, (6, 2, 16), np.uint8)
    graph = model(text, w=packed, steps=floats(12) / 99, zeros=floats(12) + 8, bias=floats(6))
    check(graph, [floats(2, 3, 64)], tolerance=1e-4)


@pytest.mark.parametrize(
    ("type", "axis", "block", "zeros"),
    [
        ("int4", 0, 16, ""),
        ("uint4", 1, 4, ", zeros"),
        ("int8", -2, 8, ", zeros"),
        ("int4", 0, 12, ""),
    ],
)
def test_weights_that_are_dequantised_in_blocks(type, axis, block, zeros):
    text = f"""g (float[2, 32] x) => (float[2, 8] y) {{
      w = DequantizeLinear<axis = {axis}, block_size = {block}>(codes, steps{zeros})
      y = MatMul(x, w) }}"""
    shape, limits = [32, 8], ml_dtypes.iinfo(type)
    shape[axis] = -(-shape[axis] // block)
    weights = {
        name: RANDOM.integers(limits.min, limits.max + 1, size).astype(type)
        for name, size in [("codes", (32, 8)), ("zeros", shape)]
    }
    check(model(text, steps=floats(*shape) / 99, **weights), [floats(2, 32)], tolerance=1e-4)


@pytest.mark.parametrize("format", ["QDQ", "QOperator"])
def test_what_onnx_runtimes_quantiser_writes(format, tmp_path):
    quantization = outside.module("onnxruntime.quantization")
    text = """g (float[1, 3, 8, 8] x) => (float[1, 5] y) {
      c = Conv<pads = [1, 1, 1, 1]>(x, w, b)
      s = Sigmoid(c)
      m = Mul(c, s)
      a = Add(m, c)
      p = GlobalAveragePool(a)
      f = Flatten(p)
      y = Gemm<transB = 1>(f, v, d)
    }"""
    onnx.save(
        model(text, w=floats(4, 3, 3, 3), b=floats(4), v=floats(5, 4), d=floats(5)),
        tmp_path / "a.onnx",
    )
    images = floats(4, 1, 3, 8, 8)

    class Reader:
        rest = iter(images)

        def get_next(self):
            return next(({"x": x} for x in self.rest), None)

    options = {
        "activation_type": quantization.QuantType.QUInt8,
        "reduce_range": True,
        "per_channel": True,
    }
    quantization.quantize_static(
        tmp_path / "a.onnx",
        tmp_path / "b.onnx",
        Reader(),
        quantization.QuantFormat[format],
        **options,
    )
    check(onnx.load(tmp_path / "b.onnx"), *([x] for x in images))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Nonsense(x)", r"node 'y' \(Nonsense\): operator set 21 of ONNX has no such op"),
        ("[mine] y = com.microsoft.Other(x)", r"node 'mine' \(com.microsoft.Other\): the domain"),
        ("y = elsewhere.Relu(x)", "no operator set for the domain 'elsewhere'"),
        ('y = DepthToSpace<blocksize = 1, mode = "crd">(x)', "'crd', and not one of DCR, CRD"),
        ("p = Shape(x) y = Pad(x, p)", "it has 2 pads, but needs 4"),
        ("y = Det(x)", "not supported"),
        ("y = Add(x, missing)", "its input 'missing'"),
        ("y = Transpose<perm = [0, 5]>(x)", r"\(Transpose\): .*perm"),
        ("y = Unsqueeze(x, axes)", "its axes must be constant"),
    ],
)
def test_an_error_names_its_node(node, message):
    with pytest.raises(UnsupportedError, match=message):
        tilewright.compile(
            model(f"g (float[2, 2] x, int64[1] axes) => (float[2, 2] y) {{ {node} }}")
        )
