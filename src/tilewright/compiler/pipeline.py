"""The way of a function from verified MLIR to LLVM's text: one list of named passes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from tilewright.backends.generator import Generator, Passes
from tilewright.compiler.passes import run_passes
from tilewright.compiler.units import Units
from tilewright.ir import Operation
from tilewright.kernels.bands import tile_bands
from tilewright.kernels.findings import Winners, no_winners
from tilewright.kernels.grouping import form_groups
from tilewright.kernels.planning import encode_weights, plan_kernels
from tilewright.kernels.ranges import specialise_weights
from tilewright.kernels.routines import define_routines
from tilewright.kernels.sorting import emit_sorts
from tilewright.kernels.units import outline_kernels
from tilewright.kernels.wide_sums import widen_sums
from tilewright.llvm.interface import Compiled, Interface
from tilewright.passes import fuse
from tilewright.passes.accumulators import widen_accumulators
from tilewright.passes.aliasing import order_overlaps, protect_constants
from tilewright.passes.bufferize import bufferize
from tilewright.passes.bufferize.buffers import free_memrefs, pass_destinations
from tilewright.passes.bufferize.globals import update_globals
from tilewright.passes.bufferize.parts import write_parts_in_place
from tilewright.passes.canonicalize import canonicalize
from tilewright.passes.cse import cse
from tilewright.passes.decompose import decompose
from tilewright.passes.decompose.complex_sums import split_complex_sums
from tilewright.passes.extract import extract_function
from tilewright.passes.guards import insert_guards
from tilewright.passes.inline import inline
from tilewright.passes.layouts import choose_layouts
from tilewright.passes.lowering import (
    import_shardings,
    lift_branches,
    lower_dialects,
    lower_stablehlo,
)
from tilewright.passes.lowering.raising import raise_loops
from tilewright.passes.slicing import narrow_broadcasts
from tilewright.passes.support import check_support
from tilewright.passes.trimming import trim_keys
from tilewright.passes.weights import hoist_weights
from tilewright.passes.weights.stacking import stack_products
from tilewright.sharding.drop import for_one_device

if TYPE_CHECKING:
    from tilewright.sharding.cluster import Request
    from tilewright.sharding.shares import Share


def passes_for(
    generator: Generator, units: Units | None = None, winners: Winners = no_winners
) -> Passes:
    """With `units`, the kernels leave the module to be compiled there."""
    return [
        *generator.first_passes(),
        # On tensors.
        ("lower-stablehlo", lower_stablehlo),
        ("for-one-device", for_one_device),
        ("lift-branches", lift_branches),
        ("inline", inline),
        ("lower-dialects", partial(lower_dialects, threaded=generator.has_threads)),
        ("canonicalize", canonicalize),
        ("check-support", check_support),
        ("decompose", decompose),
        ("protect-constants", protect_constants),
        *([("raise-loops", raise_loops)] if generator.has_threads else []),
        ("order-overlaps", order_overlaps),
        ("widen-accumulators", widen_accumulators),
        ("insert-guards", insert_guards),
        ("canonicalize", canonicalize),
        ("cse", cse),
        ("split-complex-sums", split_complex_sums),
        # Fewer and larger ops.
        ("join-parts", fuse.join_parts),
        ("narrow-broadcasts", narrow_broadcasts),
        ("drop-units", fuse.drop_units),
        ("fuse-dequantising", fuse.fuse_dequantising),
        ("move-reshapes", fuse.move_reshapes),
        ("recognise-attention", fuse.recognise_attention),
        ("fold-weights", fuse.fold_weights),
        ("fuse-producers", fuse.fuse_producers),
        ("cse", cse),
        ("choose-layouts", partial(choose_layouts, costs=generator.layout_costs)),
        ("keep-roundings", fuse.keep_roundings),
        ("hoist-weights", partial(hoist_weights, packs_nibbles=generator.packs_nibbles)),
        ("stack-products", stack_products),
        *([("trim-keys", trim_keys)] if generator.has_threads else []),
        # What runs as one kernel.
        ("widen-sums", partial(widen_sums, has_blocks=generator.sums_in_blocks)),
        ("form-groups", form_groups),
        ("tile-bands", partial(tile_bands, caches=generator.caches)),
        ("specialise-weights", partial(specialise_weights, limit_of=generator.weight_limit)),
        ("encode-weights", partial(encode_weights, encodings=generator.encodings)),
        # To buffers.
        ("free-memrefs", free_memrefs),
        ("bufferize", bufferize),
        ("update-globals", update_globals),
        ("write-parts-in-place", write_parts_in_place),
        ("pass-destinations", pass_destinations),
        # To code.
        ("emit-sorts", emit_sorts),
        *generator.buffer_passes(),
        ("plan-kernels", partial(plan_kernels, rank=generator.ranked, winners=winners)),
        ("outline-kernels", partial(outline_kernels, suits=generator.can_outline)),
        *([("compile-kernels", units.take)] if units else []),
        *generator.last_passes(),
        *([] if units else [("define-routines", define_routines)]),
    ]


def rank_passes(request: Request, rank: int, shares: list[Share]) -> Passes:
    """These come first on ranks, and leave one rank's program. They add its share to `shares`."""
    from tilewright.sharding.lower import lower_collectives  # one device need not load these
    from tilewright.sharding.shares import share_of
    from tilewright.sharding.specialise import specialise

    return [
        ("import-shardings", import_shardings),
        ("partition", lambda module: shares.append(share_of(module, request))),
        ("lower-collectives", lower_collectives),
        ("specialise", lambda _: specialise(shares[-1], rank)),
    ]


def lower(
    module: Operation,
    function: str,
    generator: Generator,
    request: Request | None = None,
    winners: Winners = no_winners,
) -> Operation:
    """A copy of one function, and of what it uses, after every pass. On ranks it is the last
    rank's, which has the largest shards."""
    first: Passes = []
    if request is None or request.ranks is None:
        module = extract_function(module, function)
    else:
        from tilewright.sharding.shares import extracted

        module, first = extracted(module, function), rank_passes(request, request.ranks - 1, [])
    run_passes(module, [*first, *passes_for(generator, None, winners)])
    return module


def to_llvm(
    module: Operation,
    function: str,
    generator: Generator,
    request: Request | None = None,
    winners: Winners = no_winners,
) -> tuple[str, Interface]:
    return generator.translate(lower(module, function, generator, request, winners))


def compile_function(module: Operation, generator: Generator, winners: Winners) -> Compiled:
    """What the compiler calls when the cache does not have a function. `module` has only that one
    and what it uses, and is used up."""
    with Units(generator) as units:
        run_passes(
            module, passes_for(generator, units if generator.links_kernels else None, winners)
        )
        return units.linked_with(module)
