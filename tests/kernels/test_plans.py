"""Ranking candidates, and what the report says of the result."""

from dataclasses import dataclass

from tilewright.kernels.planning import PLAN, Planned
from tilewright.kernels.plans import Candidate, Plan, rank
from tilewright.report.explain.choices import choices
from tilewright.schedule.throughput import CYCLES, Step


@dataclass(frozen=True)
class Named(Plan):
    name: str

    def __str__(self):
        return self.name


def test_an_unproven_plan_never_wins_and_the_report_says_why():
    offered = [("a", 20, False), ("b", 900, True), ("c", 10, False), ("d", 101, True)]
    offered += [("e", 100, True)]
    ranking = rank(
        (Candidate(Named(n), [Step("wait", {CYCLES: c})], proven) for n, c, proven in offered), {}
    )
    (choice,) = choices(Planned(PLAN, plan=ranking[0].plan, ranking=ranking, views=()), (), None)
    assert [(option.label, option.verdict) for option in choice.options] == [
        ("d", "chosen"),
        ("e", "rejected"),
        ("b", "rejected"),
        ("c", "unproven"),
        ("a", "unproven"),
    ]
    assert "never run on hardware" in choice.options[-1].why
