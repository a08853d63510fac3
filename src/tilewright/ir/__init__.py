"""The IR: types, attributes, operations and locations, and the means to build and rewrite them."""

from tilewright.ir.builder import Builder
from tilewright.ir.core import Block, Operation, Region, Value
from tilewright.ir.definition import Trait
from tilewright.ir.location import Location
from tilewright.ir.rewriter import Rewrites
from tilewright.ir.verifier import verify

__all__ = [
    "Block",
    "Builder",
    "Location",
    "Operation",
    "Region",
    "Rewrites",
    "Trait",
    "Value",
    "verify",
]
