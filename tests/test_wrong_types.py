"""Whatever is passed to a public function, it works or raises an error of ours."""

import functools
import itertools
from collections.abc import Iterator

import pytest

import tilewright
from tilewright import schedule as s

WRONG = [None, True, -1, 0, 10**30, 1.5, float("nan"), "", "x", b"x", object(), len]
WRONG += [[], [None], [[None]], [[]], ["x", "y", "z"], [1.5] * 3, [[1]] * 3, {"x": None}, {1: 1}]
MAPS = [[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 1, 0]], [[1, 0, 0], [0, 1, 0]]
TEMPLATE = s.Template([s.TemplatePattern((8, 8, 8), rows) for rows in MAPS])
SCHEDULE = s.Schedule([s.SchedulePattern((16, 8, 8), rows) for rows in MAPS])
PAIR = {"template": TEMPLATE, "schedule": SCHEDULE}
SEARCH = PAIR | {"extra_checks": (), "remainders": False}
PROBLEM = {"accelerator": s.load_accelerator("gemm8"), "workload": SCHEDULE}
LAYOUT = tilewright.layout.mma("a")
view = functools.partial(tilewright.visualize_layouts, open_browser=False, keep_alive=False)


def defaults(*names):
    return dict.fromkeys(names)


CALLS = {
    "compile": (tilewright.compile, {"source": "", "target": "cpu"} | defaults("chip", "threads")),
    "program": (lambda name: tilewright.compile("")[name], defaults("name")),
    "SchedulePattern": (s.SchedulePattern, {"bounds": (4, 4, 4), "pattern": MAPS[0]}),
    "TemplatePattern": (s.TemplatePattern, {"bounds": (4, 4, 4), "pattern": MAPS[0]}),
    "Schedule": (s.Schedule, {"patterns": list(SCHEDULE)}),
    "Template": (s.Template, {"patterns": list(TEMPLATE)}),
    "Workload": (
        s.Workload,
        {"schedule": SCHEDULE, "reads_output": True}
        | defaults("element_types", "loop_names", "sizes", "computes"),
    ),
    "rotate": (SCHEDULE.rotate, {"dim": 2}),
    "tile_dim": (SCHEDULE.tile_dim, {"dim": 0, "template_bound": 4, "remainders": False}),
    "inner_dims": (SCHEDULE.inner_dims, {"dim": 2}),
    "points": (SCHEDULE.points, defaults("sizes")),
    "Template.matches": (TEMPLATE.matches, {"schedule": SCHEDULE}),
    "TemplatePattern.matches": (TEMPLATE[0].matches, {"sp": SCHEDULE[0]}),
    "scheduler": (s.scheduler, SEARCH | defaults("schedule_idx")),
    "scheduler_backtrack": (s.scheduler_backtrack, SEARCH | {"inner_dims": 1}),
    "output": (s.is_pure_output_stationary, PAIR),
    "input": (s.is_input_stationary, PAIR | {"operand": 0}),
    "weight": (s.is_weight_stationary, PAIR | {"operand": 1}),
    "channel": (s.is_output_channel_stationary, PAIR | {"channel_dim": 0}),
    "flexible": (s.is_memory_flexible_enough, PAIR | {"element_sizes": [1, 1, 4]}),
    "contiguous": (s.is_contiguous, PAIR | {"operand": -1, "loop": None}),
    "fits": (s.fits_in_memory, PAIR | {"element_sizes": [1] * 3, "capacity": 9, "outer_loops": 0}),
    "load_accelerator": (s.load_accelerator, {"name_or_path": "gemm8"}),
    "cost_schedule": (s.cost_schedule, PROBLEM | {"workload": s.scheduler(TEMPLATE, SCHEDULE)}),
    "rank_schedules": (
        s.rank_schedules,
        PROBLEM | {"top": 1, "extra_checks": (), "objective": "cycles", "effort": 20},
    ),
    "visualize_layouts": (
        view,
        {"layouts": LAYOUT, "output": "a.svg", "port": 0}
        | defaults("color_axes", "color_ranges", "slices"),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_argument(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    function, good = CALLS[name]
    if name != "program":
        function(**good)
    escaped = []
    for key, value in itertools.product(good, WRONG):
        if (key, value) == ("output", None):  # that would start a server
            continue
        try:
            if isinstance(result := function(**good | {key: value}), Iterator):
                next(result, None)
        except tilewright.Error:
            pass
        except Exception as error:
            escaped.append(f"{key}={value!r}: {error!r}")
    assert not escaped, "\n".join(escaped)
