"""The NumPy interpreter, which gives every op its reference meaning.

It shares no arithmetic with the code generators, which are tested against it.
"""

from tilewright.interpreter import dialects, shard  # noqa: F401
from tilewright.interpreter.target import Interpreter

__all__ = ["Interpreter"]
