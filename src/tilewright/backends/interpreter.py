"""The interpreter as a backend. It makes no code, and runs all ranks in one process."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tilewright.backends.base import Backend, Compiler, Options
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.backends.loaded import Globals, LoadedModule
from tilewright.dialects.parameters import STARTS_AS, NamedParameter, slices_of
from tilewright.errors import Error, UnsupportedError
from tilewright.interpreter import Interpreter
from tilewright.interpreter.memory import MemRef
from tilewright.interpreter.shard_ranks import run_ranks
from tilewright.ir import Operation
from tilewright.ir.attributes import (
    UNIT,
    DenseResource,
    Resource,
    array_of,
    constant,
    element_attribute,
)
from tilewright.ir.dtypes import Array
from tilewright.ir.symbols import symbol_table
from tilewright.ir.types import TensorType
from tilewright.passes.lowering import has_stablehlo
from tilewright.runtime.executable import Destinations, Executable, Profile, Runner

if TYPE_CHECKING:
    from tilewright.backends.ranks import SplitFunction


class InterpreterBackend(Backend):
    makes_code = False
    takes_ranks = simulates_ranks = True

    def load(self, module: Operation, compiler: Compiler) -> LoadedModule:
        _spell_parameters(module, compiler)
        if self.options.rank_count:
            store_globals_in_memrefs(module)  # as they are in the ranks' shares
        return _Interpreted(module, self.options, compiler)


def _without_stablehlo(module: Operation) -> dict[str, Error]:
    """It has one meaning, which is its lowering. Gives the error of each function that has none."""
    if not has_stablehlo(module):
        return {}
    from tilewright.passes.stablehlo import lower_each

    return {op.attributes.get("sym_name", ""): error for op, error in lower_each(module).items()}


def _spell_parameters(module: Operation, compiler: Compiler) -> None:
    """Each becomes a constant, over the memory that it is bound to."""
    for op in module.walk():
        for name, old in list(op.attributes.items()):
            if not isinstance(old, NamedParameter):
                continue
            array, new = compiler.parameter(old), "initial_value" if name == STARTS_AS else name
            del op.attributes[name]
            if isinstance(old.type, TensorType):
                data = array.reshape(-1).view(np.uint8)
                op.attributes[new] = DenseResource(Resource(old.key, data), old.type)
            else:
                op.attributes[new] = element_attribute(array, old.type)


class _Interpreted(LoadedModule):
    def __init__(self, module: Operation, options: Options, compiler: Compiler):
        self._refused = {} if options.rank_count else _without_stablehlo(module)
        self._interpreter, self._module, self._compiler = Interpreter(module), module, compiler
        self._rank = options.comm.rank if options.comm else 0
        self._ranks_globals = [dict[str, MemRef]() for _ in range(options.rank_count or 0)]

    @property
    def globals(self) -> Globals:
        return self._interpreter.globals

    def executable(self, name: str) -> Executable:
        if name in self._refused:
            raise self._refused[name]
        return self._interpreter.executable(name)

    def on_ranks(self, split: SplitFunction) -> tuple[Executable, Executable]:
        share = split.share
        assert share is not None
        _spell_parameters(share.module, self._compiler)
        for name in share.partitioned.variables.keys() - self._ranks_globals[0].keys():
            attributes = symbol_table(self._module)[name].attributes
            value, type = attributes["initial_value"], attributes["type"]
            whole = array_of(
                constant(0, TensorType(type.shape, type.element)) if value is UNIT else value
            )
            for rank, state in enumerate(self._ranks_globals):
                state[name] = MemRef.over(whole[slices_of(share.part_of(name, rank) or ())].copy())
        return Runner(partial(self._whole, split)), Runner(partial(self._local, split))

    def _whole(
        self, split: SplitFunction, arguments: Sequence[Array], _: Destinations, profile: Profile
    ) -> list[Array]:
        def shards(rank: int) -> list[Array]:
            """Only this process's own rank may store to the caller's memrefs."""
            return [
                array.copy()
                if layout.parameter.is_memref and rank != self._rank
                else layout.shard(array, rank)
                for layout, array in zip(split.inputs, arguments)
            ]

        everyone = list(map(shards, range(len(self._ranks_globals))))
        results = zip(split.results, zip(*self._simulate(split, everyone, profile)))
        return [r.joined(parts) if r.sharding else parts[self._rank] for r, parts in results]

    def _local(
        self, split: SplitFunction, arguments: Sequence[Array], _: Destinations, profile: Profile
    ) -> list[Array]:
        """Every process learns all the shards, and so has no need of the others' results."""
        if split.comm is None:
            raise UnsupportedError("local=True needs `comm`, to tell whose shards these are")
        everyone = split.comm.all_gather(arguments)
        everyone[self._rank] = arguments
        return self._simulate(split, everyone, profile)[self._rank]

    def _simulate(
        self, split: SplitFunction, arguments: Sequence[Sequence[Array]], profile: Profile
    ) -> list[list[Array]]:
        """Each rank's results, from each rank's arguments."""
        share = split.share
        assert share is not None
        symbols = {op.attributes["sym_name"]: op for op in share.module.children()}

        def run(rank: int) -> list[Array]:
            interpreter, state = Interpreter(share.module), self._ranks_globals[rank]
            memrefs = interpreter.globals.memrefs
            memrefs |= {op: state[name] for name, op in symbols.items() if name in state}
            executable = interpreter.executable(share.function.attributes["sym_name"])
            times = profile if rank == self._rank else None
            try:
                return executable.run(arguments[rank], None, times)
            finally:
                state |= {op.attributes["sym_name"]: m for op, m in memrefs.items()}

        return run_ranks(len(arguments), run)
