"""The entry point of `torch.compile(model, backend="tilewright")`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def backend(
    module: Any,
    inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compile one of Dynamo's graphs. A `mode` names settings of Inductor, and has no effect."""
    from tilewright.ir.collector import collector_paused

    with collector_paused():  # one full collection of PyTorch's objects takes as long as our passes
        from tilewright.torch_backend.capture import compile_captured
        from tilewright.torch_backend.devices import gpu_of
        from tilewright.torch_backend.settings import Settings

        return compile_captured(module, inputs, Settings.of(options or {}, gpu_of(module)))
