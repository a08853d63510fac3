"""One program for all input sizes where that compiles, and otherwise one for each set of sizes."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_symbols

from tilewright.importers.pytorch.graphs import SYMBOLIC, GraphModule, placeholders, value
from tilewright.importers.pytorch.symbols import NeedsSizes
from tilewright.importers.pytorch.whole import kept_whole
from tilewright.torch_backend.fallback import compile_or_split
from tilewright.torch_backend.settings import Settings
from tilewright.torch_backend.weights import WEIGHT

_KEPT = 256  # programs for one graph; an older one comes back from the disk cache

_log = logging.getLogger("tilewright.torch")


def for_all_sizes(module: GraphModule, settings: Settings) -> Callable[..., Any]:
    values = [value(node) for node in placeholders(module.graph)]
    varying = [
        i
        for i, v in enumerate(values)
        if isinstance(v, (torch.Tensor, *SYMBOLIC)) and free_symbols(v)
    ]
    if not varying:
        return compile_or_split(module, settings, may_specialize=False)
    if not settings.specialize:
        try:
            return compile_or_split(module, settings, may_specialize=True)
        except NeedsSizes as error:
            _log.info("each new input size will be compiled by itself: %s", error)
    return _Specializer(module, varying, settings)


class Programs:
    """The most recently used programs of one graph."""

    def __init__(self) -> None:
        self._programs: dict[Hashable, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, compile: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
        with self._lock:
            program = self._programs.pop(key) if key in self._programs else compile()
            self._programs[key] = program
            if len(self._programs) > _KEPT:
                del self._programs[next(iter(self._programs))]
        return program


class _Specializer:
    """Dynamo sees one graph with symbolic sizes, so its limit on recompiling is never met."""

    def __init__(self, module: GraphModule, varying: list[int], settings: Settings):
        self._module, self._varying, self._settings = module, varying, settings
        self._programs = Programs()

    def __call__(self, *arguments: Any) -> Any:
        key = tuple([sizes_of(arguments[i]) for i in self._varying])
        return self._programs.get(key, partial(self._compile, arguments))(*arguments)

    def _compile(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
        tensors = [i for i, argument in enumerate(arguments) if isinstance(argument, torch.Tensor)]

        def run(*given: Any) -> Any:
            fakes = dict(zip(tensors, given))
            return torch.fx.Interpreter(self._module).run(
                *(fakes.get(i, argument) for i, argument in enumerate(arguments))
            )

        with torch.no_grad(), torch.fx.traceback.preserve_node_meta():
            fakes = [mode.from_tensor(arguments[i].detach(), static_shapes=True) for i in tensors]
            with mode, kept_whole(self._module):
                traced = make_fx(run)(*fakes)
            sources = placeholders(self._module.graph)
            for i, node in zip(tensors, placeholders(traced.graph)):
                node.meta[WEIGHT] = sources[i].meta.get(WEIGHT)
            program = compile_or_split(traced, self._settings, may_specialize=False)
        return lambda *given: program(*[given[i] for i in tensors])


def sizes_of(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride(), argument.storage_offset()
    return argument
