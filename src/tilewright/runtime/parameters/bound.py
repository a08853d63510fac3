"""The values that a program's parameters are bound to."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tilewright.dialects import parameters
from tilewright.errors import ArgumentError
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.runtime.arguments import Parameter

Given = Mapping[str, object] | None
Values = dict[tuple[str, str], Array]


def bound_values(module: Operation, given: Given) -> Values:
    values = {}
    for op, p in parameters.uses(module):
        if p.key not in (given := given or {}):
            raise ArgumentError(
                f"no value was given for the parameter '{p.key}'", op.location.place
            )
        wanted = Parameter.of(f"the parameter '{p.key}'", p.type, op.location.place)
        values[p.scope, p.key] = array = np.array(wanted.adapt(given[p.key]))
        array.flags.writeable = False
    return values
