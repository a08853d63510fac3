"""ONNX Runtime's CPU provider, with every graph optimisation. It has no bf16 matmul."""

from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
from onnx import NodeProto, helper

from comparison.engines import Form
from comparison.rows import ATTENTION_SCALE, LAYERNORM_EPSILON, Row
from comparison.worker import Settings

VERSION = onnxruntime.__version__

_CONTRIB = "com.microsoft"
_OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid(_CONTRIB, 1)]
_IR_VERSION = 11  # the first with opset 23; onnx itself may be newer than the runtime


def _node(op: str, inputs: str, output: str = "y", **attributes: object) -> NodeProto:
    """The graph's inputs are named a, b, c and d, and its output y."""
    return helper.make_node(op, list(inputs), [output], **attributes)


def _form(
    nodes: list[NodeProto],
    inputs: list[np.ndarray],
    settings: Settings,
    to_numpy: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Form:
    feed = dict(zip("abcd", map(np.ascontiguousarray, inputs)))
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph(nodes, "row", described, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings.threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    name = ", ".join(node.op_type for node in nodes)
    return Form(name, lambda: session.run(["y"], feed)[0], to_numpy)


def _attention(inputs: list[np.ndarray], causal: bool, settings: Settings) -> Iterator[Form]:
    standard = _node("Attention", "abc", scale=ATTENTION_SCALE, is_causal=int(causal))
    yield _form([standard], [x[None] for x in inputs], settings, lambda y: y[0])
    options = {"num_heads": 1, "scale": ATTENTION_SCALE, "unidirectional": int(causal)}
    yield _form([_node("MultiHeadAttention", "abc", domain=_CONTRIB, **options)], inputs, settings)
    if not causal:
        scores = _node("FusedMatMul", "ab", "s", domain=_CONTRIB, alpha=ATTENTION_SCALE, transB=1)
        yield _form([scores, _node("Softmax", "s", "p"), _node("MatMul", "pc")], inputs, settings)


_GRAPHS = {
    "matmul": [_node("MatMul", "ab")],
    "matmul_i8": [_node("MatMulInteger", "ab")],
    "softmax": [_node("Softmax", "a")],
    "layernorm": [_node("LayerNormalization", "abc", epsilon=LAYERNORM_EPSILON)],
    "mlp": [_node("Gemm", "abc", "z"), _node("Gelu", "z", "h"), _node("MatMul", "hd")],
}


def forms(row: Row, inputs: list[np.ndarray], settings: Settings) -> Iterator[Form]:
    if row.kind in _GRAPHS:
        yield _form(_GRAPHS[row.kind], inputs, settings)
    elif row.kind in ("attention", "causal_attention"):
        yield from _attention(inputs, row.kind == "causal_attention", settings)
    elif row.kind == "conv":
        channels_first = [inputs[0].transpose(0, 3, 1, 2), inputs[1].transpose(3, 2, 0, 1)]
        nodes = [_node("Conv", "ab", "z"), _node("Relu", "z")]
        yield _form(nodes, channels_first, settings, lambda y: y.transpose(0, 2, 3, 1))
