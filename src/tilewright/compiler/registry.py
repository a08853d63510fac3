"""The passes that `tilewright-opt` can run by name, from all the rooms below this one.

A pass is a function `(op, *, option=default, ...)` that changes what is inside `op`. The first
line of its docstring is its help. An option is a bool, an int or a str, as its default is.
"""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from tilewright.errors import ArgumentError
from tilewright.ir import Operation
from tilewright.passes.inline import inline

# Each is `module:function` below the `tilewright` package, imported when it is asked for.
PASSES = {
    "canonicalize": "passes.canonicalize:canonicalize",
    "cse": "passes.cse:cse",
    "gpu-kernel-outlining": "gpu.binary.outlining:outline_kernels",
    "gpu-launch-sink-index-computations": "gpu.binary.sinking:sink_index_computations",
    "gpu-module-to-binary": "gpu.binary.passes:module_to_binary",
    "inline": "compiler.registry:inline_and_clean",
    "linalg-generalize-named-ops": "passes.generalize:generalize_named_ops",
    "loop-invariant-code-motion": "passes.licm:hoist_invariants",
    "lower-stablehlo": "passes.lowering:lower_stablehlo",
    "nvvm-attach-target": "gpu.binary.passes:attach_nvvm_target",
    "rocdl-attach-target": "gpu.binary.passes:attach_rocdl_target",
    "schedule": "passes.scheduling:schedule",
    "shard-drop-annotations": "sharding.drop:drop_shardings",
    "shard-partition": "sharding.partition:partition_functions",
    "sharding-propagation": "sharding.annotate:propagate_shardings",
    "mesh-spmdization": "sharding.partition:partition_functions",
    "symbol-dce": "passes.symbol_dce:symbol_dce",
}
_TITLES = {
    "canonicalize": "Canonicalizer",
    "cse": "CSE",
    "inline": "Inliner",
    "loop-invariant-code-motion": "LoopInvariantCodeMotion",
    "nvvm-attach-target": "GpuNVVMAttachTarget",
    "rocdl-attach-target": "GpuROCDLAttachTarget",
    "symbol-dce": "SymbolDCE",
}


@dataclass(frozen=True)
class Pass:
    name: str
    run: Callable[..., object]

    @property
    def title(self) -> str:
        """What IR dumps and timing reports call it, which is mlir-opt's name where it has one."""
        return _TITLES.get(self.name) or self.name.title().replace("-", "") + "Pass"

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.run) or "").partition("\n")[0]

    @property
    def options(self) -> dict[str, object]:
        """The default of each option, by its name on the command line."""
        parameters = inspect.signature(self.run).parameters.values()
        return {p.name.replace("_", "-"): p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def find(name: str) -> Pass:
    if name not in PASSES:
        close = difflib.get_close_matches(name, PASSES, 1)
        advice = f"did you mean '{close[0]}'?" if close else "`opt --help` lists them"
        raise ArgumentError(f"'{name}' does not refer to a registered pass; {advice}")
    module, _, function = PASSES[name].partition(":")
    return Pass(name, getattr(import_module(f"tilewright.{module}"), function))


def inline_and_clean(module: Operation, *, default_pipeline: str = "canonicalize") -> None:
    """Inline calls, and drop the private functions that are then unused.

    As in mlir-opt, the passes that `default_pipeline` lists then run on each function.
    """
    names = filter(None, map(str.strip, default_pipeline.split(",")))
    inline(module, [find(name).run for name in names])
