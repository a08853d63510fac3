"""MLIR's text: the lexer, the parser, the printer and the declarative op format.

To read a program use `tilewright.dialects.parse`, which knows the ops.
"""

from tilewright.text.printer import print_ir

__all__ = ["print_ir"]
