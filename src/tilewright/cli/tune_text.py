"""The report of `tilewright tune`, as text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilewright.errors import Place
from tilewright.quantities import seconds_text
from tilewright.report.forms import counted

_LAYERS = 3  # that are named for one kernel


def text(report: dict[str, Any]) -> str:
    threads = f", {counted(report['threads'], 'thread')}" if report["threads"] else ""
    where = f"{report['target']} ({report['chip']}{threads})"
    lines = [f"@{report['function']}({', '.join(report['inputs'])}) on {where}", ""]
    if not report["kernels"]:
        return "\n".join([*lines, "No kernel has a choice of plans."])
    times = ("default", "best", "gain") if report["is_timed"] else ()
    lines.append(f"{_numbers(*times, 'tried')}  kernel")
    for kernel in report["kernels"]:
        lines += _kernel(kernel, report["is_timed"])
    lines += ["", *_ending(report)]
    return "\n".join(line if line.isprintable() else repr(line)[1:-1] for line in lines)


def _numbers(*cells: str) -> str:
    widths = (11, 11, 7, 9)[-len(cells) :]
    return " ".join(cell.rjust(width) for cell, width in zip(cells, widths))


def _kernel(kernel: dict[str, Any], is_timed: bool) -> Iterator[str]:
    candidates, usual, best = (kernel[x] for x in ("candidates", "default_seconds", "best_seconds"))
    times = ["", "", ""] if is_timed else []
    if kernel["is_tuned"]:
        times = [seconds_text(usual), seconds_text(best), f"{usual / best:.2f}x"]
    elif usual is not None:
        times[0] = seconds_text(usual)
    numbers = _numbers(*times, f"{sum(x['is_tried'] for x in candidates)}/{len(candidates)}")
    place = f" at {Place(**kernel['place'])}" if kernel["place"] and not kernel["layers"] else ""
    uses = f", {kernel['uses']} times" if kernel["uses"] > 1 else ""
    yield f"{numbers}  {kernel['name']}({', '.join(kernel['operands'])}){place}{uses}"
    yield from (f"{' ' * len(numbers)}  {detail}" for detail in _details(kernel))


def _details(kernel: dict[str, Any]) -> Iterator[str]:
    if layers := kernel["layers"]:
        more = f" and {len(layers) - _LAYERS} more" if len(layers) > _LAYERS else ""
        yield f"from {', '.join(layers[:_LAYERS])}{more}"
    yield f"default: {kernel['default_plan']}"
    if kernel["is_tuned"]:
        yield f"best:    {kernel['best_plan']}"
    if kernel["is_tuned"] and kernel["is_dynamic"]:
        yield "at these sizes only"
    if kernel["is_from_earlier"]:
        yield "from an earlier search"
    if kernel["obstacle"]:
        yield f"not tried: {kernel['obstacle']}"
    for candidate in kernel["candidates"]:
        if candidate["failure"]:
            yield f"failed:  {candidate['plan']}"
            yield from (f"         {line}" for line in candidate["failure"].splitlines())


def _ending(report: dict[str, Any]) -> Iterator[str]:
    kernels, whole = report["kernels"], report["whole"] or {}
    candidates = [each for k in kernels if not k["obstacle"] for each in k["candidates"]]
    failed = sum(bool(each["failure"]) for each in candidates)
    left = sum(not each["is_tried"] for each in candidates)
    if report["is_timed"]:
        won = sum(kernel["is_tuned"] for kernel in kernels)
        yield f"Kept a faster plan for {won} of {counted(len(kernels), 'kernel')}."
    else:
        right = counted(len(candidates) - left - failed, "plan")
        yield f"{right} gave the default's result. Nothing was timed or kept."
    if "failure" in whole and whole["is_withdrawn"]:
        yield f"With the winners the function failed, so none is kept: {whole['failure']}"
    elif "failure" in whole:
        yield f"The whole function could not be timed: {whole['failure']}"
    elif whole:
        times = (
            f"{seconds_text(whole['seconds'])}, against {seconds_text(whole['default_seconds'])}"
        )
        if whole["is_withdrawn"]:
            yield f"With the winners a call's kernels took {times}, so none is kept."
        else:
            yield f"A call's kernels now take {times} by default."
    if failed:
        yield f"{counted(failed, 'plan')} failed. That is a fault in Tilewright; please report it."
    if left:
        why = "Interrupted" if report["is_interrupted"] else "Out of time"
        advice = "run it again to go on" if report["is_timed"] else "give it more --seconds"
        yield f"{why} with {counted(left, 'plan')} left; {advice}."
