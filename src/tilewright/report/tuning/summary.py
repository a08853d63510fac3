"""What tuning found, as `tilewright tune --json` prints it."""

from __future__ import annotations

from typing import Any

from tilewright.dialects.structured import is_array
from tilewright.ir.types import element_of
from tilewright.kernels.groups import Group
from tilewright.kernels.identities import fingerprint
from tilewright.kernels.plans import Ranked
from tilewright.report.forms import place_json
from tilewright.report.tuning.search import Outcome
from tilewright.runtime.values import spell_type


def kernel_json(outcome: Outcome) -> dict[str, Any]:
    subject, finding, winner = outcome.subject, outcome.finding, outcome.winner
    first, operands = subject.uses[0][0], Group.of(subject.group).unpadded.operands
    lines = (op.model_line for use in subject.uses for op in use[:1])
    return {
        "name": first.name,
        "place": place_json(next((op.place for op in subject.uses[0] if op.place), None)),
        "layers": list(dict.fromkeys(line.layer for line in lines if line and line.layer)),
        "uses": len(subject.uses),
        "operands": [
            spell_type(tuple(size or 0 for size in subject.shape(v)), element_of(v.type))
            for v in operands
            if is_array(v) and None not in subject.shape(v)
        ],
        "is_dynamic": bool(subject.shapes),
        "default_plan": str(subject.default.plan),
        "default_seconds": finding and finding.default_seconds,
        "best_plan": str(winner or subject.default.plan),
        "best_seconds": finding and finding.seconds,
        "is_tuned": winner is not None,
        "is_from_earlier": finding is not None and not outcome.is_new,
        "obstacle": outcome.obstacle,
        "candidates": [
            _candidate(outcome, each, number < outcome.tried)
            for number, each in enumerate(subject.others)
        ],
    }


def _candidate(outcome: Outcome, candidate: Ranked, is_tried: bool) -> dict[str, Any]:
    name = fingerprint(candidate.plan)
    return {
        "plan": str(candidate.plan),
        "cycles": candidate.cost.cycles,
        "is_proven": candidate.is_proven,
        "is_tried": is_tried,
        "seconds": outcome.seconds.get(name),
        "failure": outcome.failures.get(name),
    }
