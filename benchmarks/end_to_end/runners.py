"""A whole model in each engine. An engine is imported only in its own process."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from comparison.worker import Unfit, relative_error, time_slice

from end_to_end.networks import Network, Original


class Runner:
    """The requests that one engine's process serves.

    A method that is named for an engine sets it up, and gives the seconds to its first result.
    Those leave out importing the engine, and PyTorch's loading of the model.
    """

    def __init__(self, network: Network, threads: int, cache: Path):
        os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
        self.network, self.threads, self.feed = network, threads, network.inputs()
        self.call: Callable[[], Any]

    def tilewright(self, file: Path, chip: str | None) -> float:
        import tilewright

        start = time.perf_counter()
        function = tilewright.compile(file, chip=chip, threads=self.threads)["main"]
        inputs = tuple(self.feed.values())
        return self._first(lambda: function(*inputs), start)

    def onnxruntime(self, file: Path) -> float:
        import onnxruntime

        start, options = time.perf_counter(), onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return self._first(lambda: session.run(None, self.feed)[0], start)

    def openvino(self, file: Path) -> float:
        """Without the hint it computes in bf16 where the chip can. It copies no array."""
        import openvino

        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.threads,
            "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than the others
        }
        start = time.perf_counter()
        request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
        return self._first(
            lambda: request.infer(self.feed, share_inputs=True, share_outputs=True)[0], start
        )

    def eager(self) -> float:
        """Images go in whichever memory format is the faster."""
        import torch

        first = Original(self.network)
        seconds = self._first(lambda: first.model(*first.inputs), time.perf_counter())
        if self.network.takes_images:
            model = self.network.load().to(memory_format=torch.channels_last)
            image = first.inputs[0].contiguous(memory_format=torch.channels_last)
            calls = (self.call, lambda: model(image))
            self.call = min(calls, key=lambda call: min(time_slice(call) for _ in range(5)))
        return seconds

    def compiled(self, backend: str, options: dict[str, Any]) -> float:
        if options.get("freezing"):  # Dynamo must know too, and reads it from here
            os.environ["TORCHINDUCTOR_FREEZING"] = "1"
        import torch

        original = Original(self.network)
        start = time.perf_counter()
        model = torch.compile(original.model, backend=backend, fullgraph=True, options=options)
        return self._first(lambda: model(*original.inputs), start)

    def check(self, expected: np.ndarray, tolerance: float) -> float:
        """Also warms the engine up."""
        error = max(relative_error(np.asarray(self.call()), expected) for _ in range(3))
        if not error <= tolerance:
            raise Unfit(f"wrong result: relative error {error:.1e}")
        return error

    def slice(self) -> float:
        self.call()  # a call outlasts a slice, so this one wakes the threads
        return time_slice(self.call)

    def _first(self, call: Callable[[], Any], start: float) -> float:
        self.call = call
        call()
        return time.perf_counter() - start
