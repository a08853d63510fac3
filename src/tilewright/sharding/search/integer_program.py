"""The part of a problem of choices that no reduction settles, as a program for HiGHS.

Each choice is a variable of 0 or 1. Each entry of a pair's table is a share, and the shares in a
row or a column add up to its choices. Such programs mostly have whole solutions as they are.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.ir.dtypes import Array

_SMALL = 2000  # variables, up to which the answer is exact
_GAP, _MOST_BRANCHES = 1e-3, 100  # of larger ones. A limit of time would let ranks disagree.
_SCALE = 1e4  # of a typical cost, so that small ones stay above the solver's tolerances


class _Program:
    def __init__(self) -> None:
        self.costs: list[Array] = []
        self.count = 0
        self.rows: list[tuple[Array, Array, float, float]] = []

    def variables(self, costs: Array) -> Array:
        self.costs.append(costs)
        self.count += len(costs)
        return np.arange(self.count - len(costs), self.count)

    def require_equal(self, these: Array, those: Array, total: float = 0) -> None:
        signs = np.repeat([1.0, -1.0], [len(these), len(those)])
        self.rows.append((np.concatenate([these, those]), signs, total, total))

    def add_pair(self, first: Array, second: Array, table: Array) -> None:
        """Choices that cost the same with all of the other's share their row or column."""
        table, rows = np.unique(table, axis=0, return_inverse=True)
        table, columns = np.unique(table, axis=1, return_inverse=True)
        places = np.nonzero(np.isfinite(table))
        shares = self.variables(table[places])
        for choices, groups, own in zip((first, second), (rows, columns), places):
            for group in range(groups.max() + 1):
                self.require_equal(shares[own == group], choices[groups.reshape(-1) == group])


def solve_core(
    costs: Mapping[int, Array],
    pairs: Mapping[tuple[int, int], Array],
    rows: Sequence[Mapping[int, Array]],
    limit: float | None,
) -> dict[int, int] | None:
    """With no `limit`, the largest row is what is made least."""
    program = _Program()
    chosen = {v: program.variables(each - each.min()) for v, each in costs.items()}
    integers = program.count
    for choices in chosen.values():
        program.require_equal(choices, choices[:0], 1)
    for (a, b), table in pairs.items():
        program.add_pair(chosen[a], chosen[b], table - table.min())
    unit = limit or max((sum(each.min() for each in row.values()) for row in rows), default=0) or 1
    peak = program.variables(np.ones(1 if limit is None else 0))
    for row in rows:
        columns = np.concatenate([*(chosen[v] for v in row), peak])
        factors = np.concatenate([*(each / unit for each in row.values()), -np.ones(len(peak))])
        program.rows.append((columns, factors, -np.inf, 0 if limit is None else 1))
    values = _solve(program, integers)
    return None if values is None else {v: int(values[at].argmax()) for v, at in chosen.items()}


def _solve(program: _Program, integers: int) -> Array | None:
    import highspy

    costs = np.concatenate(program.costs)
    is_possible = np.isfinite(costs)
    costs = np.where(is_possible, costs, 0)
    typical = np.median(costs[costs > 0]) if costs.any() else 1
    columns, factors, lowest, highest = zip(*program.rows)
    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = program.count, len(program.rows)
    model.col_cost_ = np.minimum(costs * (_SCALE / typical), _SCALE**3)
    model.col_lower_ = np.zeros(program.count)
    model.col_upper_ = np.where(is_possible, np.inf, 0)
    model.row_lower_, model.row_upper_ = np.array(lowest), np.array(highest)
    kinds = highspy.HighsVarType
    model.integrality_ = [kinds.kInteger] * integers + [kinds.kContinuous] * (
        program.count - integers
    )
    matrix = model.a_matrix_
    matrix.format_ = highspy.MatrixFormat.kRowwise
    matrix.start_ = np.cumsum([0, *map(len, columns)])
    matrix.index_, matrix.value_ = np.concatenate(columns), np.concatenate(factors)
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    options: dict[str, float | str] = {
        "output_flag": False,
        "parallel": "off",
        "mip_feasibility_tolerance": 1e-9,
    }
    is_small = program.count <= _SMALL
    options |= (
        {"mip_rel_gap": 0.0} if is_small else {"mip_rel_gap": _GAP, "mip_max_nodes": _MOST_BRANCHES}
    )
    for name, value in options.items():
        solver.setOptionValue(name, value)
    solver.passModel(model)
    solver.run()
    solution = solver.getSolution()
    return np.array(solution.col_value) if solution.value_valid else None
