"""Affine expressions and maps, and their text."""

from tilewright.affine.expr import Binary, Const, Dim, Expr, Kind, Linear, Symbol
from tilewright.affine.map import AffineMap
from tilewright.affine.parse import AffineSyntaxError, parse_map, scan_map

__all__ = [
    "AffineMap",
    "AffineSyntaxError",
    "Binary",
    "Const",
    "Dim",
    "Expr",
    "Kind",
    "Linear",
    "Symbol",
    "parse_map",
    "scan_map",
]
