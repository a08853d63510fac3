"""Mapping loop nests onto accelerators. Pure mathematics: no IR and no LLVM."""

from tilewright.schedule.backtrack import NoScheduleError, scheduler, scheduler_backtrack
from tilewright.schedule.checks import (
    fits_in_memory,
    is_contiguous,
    is_input_stationary,
    is_memory_flexible_enough,
    is_output_channel_stationary,
    is_pure_output_stationary,
    is_weight_stationary,
)
from tilewright.schedule.patterns import Schedule, SchedulePattern, Template, TemplatePattern

__all__ = [
    "NoScheduleError",
    "Schedule",
    "SchedulePattern",
    "Template",
    "TemplatePattern",
    "fits_in_memory",
    "is_contiguous",
    "is_input_stationary",
    "is_memory_flexible_enough",
    "is_output_channel_stationary",
    "is_pure_output_stationary",
    "is_weight_stationary",
    "scheduler",
    "scheduler_backtrack",
]
