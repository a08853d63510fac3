"""Write examples/edges.onnx: the strength of edges in images of any size, by Sobel's filters."""

from pathlib import Path

import numpy as np
import onnx

TEXT = """<ir_version: 10, opset_import: ["": 21]>
edges (float[batch, 1, height, width] image) => (float[batch, 1, ?, ?] strength) {
  slopes = Conv(image, filters)
  channels = Constant<value_ints = [1]>()
  strength = ReduceL2(slopes, channels)
}"""

across = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
model = onnx.parser.parse_model(TEXT)
filters = np.stack([across, across.T])[:, None]
model.graph.initializer.append(onnx.numpy_helper.from_array(filters, "filters"))
onnx.save(model, Path(__file__).resolve().parent.parent / "examples" / "edges.onnx")
