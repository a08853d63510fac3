"""Loading a program on many ranks: each function's plan, this rank's share, and its calls."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from tilewright.backends.base import Backend, Options
from tilewright.backends.function import Function, parameters
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.backends.loaded import LoadedModule
from tilewright.backends.ranks import SplitFunction
from tilewright.compiler import outlines
from tilewright.compiler.passes import run_passes
from tilewright.compiler.rank_calls import Agreement, RankFunction, on_ranks
from tilewright.compiler.source import Source
from tilewright.compiler.weights import Part
from tilewright.dialects import func
from tilewright.dialects.parameters import Box, NamedParameter, uses
from tilewright.dialects.shard.layout import Grid, Sharding, Split
from tilewright.errors import Error, InternalError, Note, Place, UnsupportedError, log_warnings
from tilewright.ir import Operation, symbols
from tilewright.llvm.interface import Compiled, Interface, Named
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.executable import Executable
from tilewright.runtime.parameters.offers import Name
from tilewright.runtime.turns import Turns
from tilewright.sharding.arrays import Layout

if TYPE_CHECKING:  # a function that is in the cache needs no planner
    from tilewright.sharding.shares import Share


@dataclass(frozen=True)
class _Outside:
    """All that a rank must know of a function's plan to load its code. It is plain JSON."""

    grid: list[int]
    arguments: list[Any]  # for each, None or the fields of its splits
    results: list[Any]
    boxes: dict[str, Any]  # for each global, its `Box` or None
    parts: list[Any]  # the name that the code has for each, and the fields of the `Part`
    warnings: list[Any]
    digest: int  # of the plan, which is the same on all ranks
    needs_same_arguments: bool

    @staticmethod
    def of(share: Share, rank: int) -> _Outside:
        arguments, results = (
            [each and [asdict(split) for split in each.dims] for each in side]
            for side in (share.signature.arguments, share.signature.results)
        )
        names = (
            op.attributes["sym_name"]
            for op in share.module.children()
            if op.name == "memref.global"
        )
        return _Outside(
            list(share.grid.sizes),
            arguments,
            results,
            {name: share.part_of(name, rank) for name in names},
            [_part(x) for op, x in uses(share.module) if op.name != "memref.global"],
            [
                (note.message, note.place and asdict(note.place))
                for note in share.partitioned.warnings
            ],
            share.digest,
            share.needs_same_arguments,
        )

    def held(self) -> dict[str, Box | None]:
        return {name: box and tuple(map(tuple, box)) for name, box in self.boxes.items()}

    def layouts(self, side: Sequence[Any], parameters: Sequence[Parameter]) -> list[Layout]:
        def split(axes: list[int], offsets: list[int] | None, halo: tuple[int, int]) -> Split:
            return Split(tuple(axes), tuple(offsets) if offsets else None, (halo[0], halo[1]))

        grid = Grid("", tuple(self.grid))
        shardings = (dims and Sharding(tuple(split(**each) for each in dims)) for dims in side)
        return [Layout.of(x, grid, each or None) for x, each in zip(parameters, shardings)]


def _part(parameter: NamedParameter) -> tuple[Any, ...]:
    return Named.of(parameter).key, parameter.scope, parameter.key, parameter.box


class Ranks:
    """One program, as one process of a job sees it."""

    def __init__(
        self,
        source: Source,
        outline: outlines.Outline,
        module: Callable[[], Operation],
        backend: Backend,
        alone: Callable[[Options], Mapping[str, Function]],
    ):
        """`alone` compiles it with other options."""
        self._source, self._outline, self._backend = source, outline, backend
        self._request, self._comm = backend.options.request, backend.options.comm
        self._rank = self._comm.rank if self._comm else 0
        # The interpreter rewrites the module that it has loaded.
        self._module = (
            module if backend.makes_code else cache(partial(outlines.whole_module, source))
        )
        self._alone = cache(lambda: alone(backend.alone()))
        self._outsides: dict[str, _Outside] = {}
        self._shares: dict[str, Share] = {}  # that were planned and are not yet compiled
        self.boxes: dict[str, Box | None] = {}
        self.keeps_values = bool(outline.accesses or outline.uses)
        if self._request.patterns:
            from tilewright.sharding.patterns import require_matches

            require_matches(self._request.patterns, outline.module, [x for x, _ in outline.uses])

    def parts(self) -> dict[Name, Part]:
        """What this rank reads of the parameters. That takes a plan for every function."""
        parts, boxes, module = list[Any](), dict[str, Box | None](), self._outline.module
        store_globals_in_memrefs(module)
        for name, op in func.functions(module).items():
            if symbols.is_public(op) and not func.is_declaration(op):
                with suppress(Error):  # until the function is asked for
                    parts += self._outside(name).parts
                    boxes |= self._outside(name).held()
        for op, start in uses(module):
            if op.name == "memref.global":
                box = boxes.get(op.attributes["sym_name"])
                parts.append(_part(start.part(box) if box and start.offset is None else start))
        return {(scope, own): Part(scope, *rest) for own, scope, *rest in parts}

    def program_of(self, name: str) -> Operation:
        """A new module with this rank's own code for a function."""
        return (self._shares.pop(name, None) or self._share(name)).module

    def _share(self, name: str) -> Share:
        from tilewright.sharding import shares

        if not self._backend.makes_code:
            return shares.share_of(shares.fitted(self._module(), name), self._request)
        from tilewright.compiler.pipeline import rank_passes

        found: list[Share] = []
        run_passes(
            shares.extracted(self._module(), name), rank_passes(self._request, self._rank, found)
        )
        return found[-1]

    def _outside(self, name: str) -> _Outside:
        """No rank waits for another's, since each needs the share for its own code."""
        if name in self._outsides:
            return self._outsides[name]
        from tilewright.compiler import cache

        key = cache.key("plan", repr((self._source.digest, name, self._request, self._rank)))
        if entry := cache.load(key):
            outside = _Outside(**json.loads(entry.objects[0]))
        else:
            self._shares[name] = share = self._share(name)
            outside = _Outside.of(share, self._rank)
            cache.store(key, Compiled([json.dumps(asdict(outside)).encode()], Interface()))
        return self._outsides.setdefault(name, outside)

    def function(self, definition: Operation, loaded: LoadedModule, turns: Turns) -> Function:
        if func.is_declaration(definition):
            raise definition.error("has no body to run", UnsupportedError)
        name, (inputs, results) = definition.attributes["sym_name"], parameters(definition)
        share = None if self._backend.makes_code else self._share(name)
        outside = _Outside.of(share, self._rank) if share else self._outside(name)
        if self._rank == 0:
            log_warnings(Note(text, at and Place(**at)) for text, at in outside.warnings)
        for variable, box in outside.held().items():
            if self.boxes.setdefault(variable, box) != box:
                raise InternalError(f"@{name} splits @{variable} otherwise than another function")
        taken, given = (
            outside.layouts(outside.arguments, inputs),
            outside.layouts(outside.results, results),
        )
        whole, local = loaded.on_ranks(SplitFunction(name, share, taken, given, self._comm))
        self._shares.pop(name, None)
        is_bound = self._outline.uses or name in self._outline.accesses
        alone = None if is_bound else lambda: self._alone()[name]
        agreement = Agreement(
            self._comm, definition, outside.digest, outside.needs_same_arguments, alone
        )

        def bound(
            run: Executable, inputs: list[Parameter], results: list[Parameter]
        ) -> RankFunction:
            guarded, kind = loaded.guarded(definition, run, turns), on_ranks(loaded.function_class)
            return kind(definition, guarded, inputs, results, self._source.quoted, agreement)

        function = bound(whole, inputs, results)
        shards = ([each.local_parameter(self._rank) for each in side] for side in (taken, given))
        function._local = bound(local, *shards)
        return function
