"""What each stage runs, and how the output of each job is read."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import gpu_tables
from gpu_programs import ATTENTIONS, MATMULS, MODELS, Attention, Matmul

from gpu_visit import ROOT
from gpu_visit.jobs import Job, Reading

PYTHON = sys.executable
NEEDED = ("gpu", "ptxas", "libdevice", "torch")  # of what `doctor` looks for
TILEWRIGHT = (PYTHON, "-m", "tilewright")
CUDA_TESTS = ROOT / "tests/backends/cuda"
WORKERS = min(len(os.sched_getaffinity(0)), 12)
STREAMING = ["add_*", "transpose_*", "*sum_*", "*sums_*", "softmax_*", "layernorm_*", "tiny_*"]

UNEVEN = [  # no tile divides these, but TMA can fetch all but the last of each kind
    Matmul(2008, 3016, 1096, "bf16"),
    Matmul(72, 136, 32776, "f16"),
    Matmul(1001, 1003, 1005, "f32"),
    Attention(13, 1501, 128, True),
    Attention(13, 1501, 64, False),
    Attention(3, 777, 44, True),
]


@dataclass(frozen=True)
class Visit:
    scratch: Path
    site: Path  # of the packages that were unpacked
    is_rehearsal: bool

    @cached_property
    def environment(self) -> dict[str, str]:
        """The cache lasts from one stage to the next, since it has what was tuned."""
        folders = [ROOT / "src", self.site, *filter(None, [os.environ.get("PYTHONPATH")])]
        cache = self.scratch / "cache" if self.is_rehearsal else ROOT / "build/gpu-cache"
        inherited = {name: value for name, value in os.environ.items() if name != "CI"}
        return inherited | {
            "PYTHONPATH": os.pathsep.join(map(str, folders)),
            "PYTHONUNBUFFERED": "1",
            "PYTHONFAULTHANDLER": "1",
            "TILEWRIGHT_CACHE_DIR": str(cache),
            "TILEWRIGHT_TRACEBACK": "1",
            "JAX_PLATFORMS": "cpu",  # or each test's process takes most of the GPU's memory
            "HF_HUB_OFFLINE": "1",
        }

    def on_driver(self, *folders: Path) -> dict[str, str]:
        """In a rehearsal each Python loads the stand-in for the driver as it starts."""
        if self.is_rehearsal:
            (folder := self.scratch / "stand-in").mkdir(exist_ok=True)
            script = "from support.gpu import fake_driver\nfake_driver.install('sm_90')\n"
            (folder / "sitecustomize.py").write_text(script)
            folders = (*folders, folder, ROOT / "tests")
        return {"PYTHONPATH": os.pathsep.join([self.environment["PYTHONPATH"], *map(str, folders)])}

    def some(self, items: Sequence) -> Sequence:
        return items[:1] if self.is_rehearsal else items


def machine(visit: Visit) -> list[Job]:
    def doctor(output: str) -> Reading:
        found = json.loads(output)["findings"]
        needed = [x for x in found if x["is_required"] or x["name"] in NEEDED]
        return found, [f"{x['name']}: {x['detail']}" for x in needed if x["status"] != "ok"]

    def fixed(name: str, *command: object, read=lambda output: (output, [])) -> Job:
        return Job(name, lambda _: command, read, visit.on_driver())

    facts = "name,driver_version,memory.total,clocks.max.sm,power.limit"
    card = fixed("card", "nvidia-smi", f"--query-gpu={facts}", "--format=csv")
    return [
        fixed("doctor", *TILEWRIGHT, "doctor", "--json", read=doctor),
        fixed("first kernels", *TILEWRIGHT, "check", "examples/checks.mlir", "--target=cuda"),
        *([] if visit.is_rehearsal else [card]),
    ]


def _pytest(visit: Visit, name: str, *chosen: object, weight: float = 1, **more: str) -> Job:
    def read(output: str) -> Reading:
        results = [json.loads(x) for x in re.findall(r"(?m)^result: (\[.*\])\n", output)]
        failed = {test: why for test, outcome, why in reversed(results) if outcome == "failed"}
        counts = Counter(outcome for test, outcome, _ in results if test not in failed)
        failures = [f"{test}\n{why}" for test, why in sorted(failed.items())]
        if results and not counts["passed"]:
            failures.append("no test passed")
        return {
            "passed": counts["passed"],
            "failed": len(failed),
            "skipped": counts["skipped"],
        }, failures

    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    options += ["-p", "xdist.plugin", "-p", "gpu_visit.pytest_plugin", "--max-worker-restart=999"]
    options += [f"-n{1 if visit.is_rehearsal else WORKERS}"]
    environment = visit.on_driver(ROOT / "tools") | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **more}
    command = [PYTHON, "-m", "pytest", *options, *chosen]
    return Job(name, lambda _: command, read, environment, weight)


def tests(visit: Visit) -> list[Job]:
    """Only the files that can have such tests are collected, since the others import much."""
    marks = re.compile(r"mark\.gpu|support\.targets|support\.gpu")
    paths = sorted((ROOT / "tests").rglob("test_*.py"))
    files = [path.relative_to(ROOT) for path in paths if marks.search(path.read_text("utf-8"))]
    few = ["tests/gpu/test_device.py", "-k", "not pytorch"]
    return [
        _pytest(
            visit, "tests that need a GPU", "-m", "gpu", *(few if visit.is_rehearsal else files)
        )
    ]


def kernels(visit: Visit) -> list[Job]:
    """Where there is a GPU, these take their results from it and their counts from the emulator."""
    files = [CUDA_TESTS / "kernels", *sorted(CUDA_TESTS.glob("test_*.py"))]
    few = [CUDA_TESTS / "test_at_scale.py", "-k", "indices"]
    return [
        _pytest(visit, "tests of kernels", "-m", "not gpu", *(few if visit.is_rehearsal else files))
    ]


def _tune(visit: Visit, program: Matmul | Attention, *options: str) -> Job:
    def read(output: str) -> Reading:
        found, failures = json.loads(output), []
        for kernel in found["kernels"]:
            plans = kernel["candidates"]
            failures += [f"{x['plan']}\n{x['failure']}" for x in plans if x["failure"]]
            failures += filter(None, [kernel["obstacle"]])
            if (left := sum(not x["is_tried"] for x in plans)) and "--check" in options:
                failures += [] if visit.is_rehearsal else [f"out of time with {left} plans left"]
        return found, failures + list(filter(None, [(found["whole"] or {}).get("failure")]))

    def command(share: float) -> list[object]:
        """A search ends some time after its budget."""
        budget = 0.3 if visit.is_rehearsal else 0.6 * share
        inputs = [f"--input={'x'.join(map(str, shape))}x{program.type}" for shape in program.shapes]
        given = [path, f"--function={program.function}", *inputs, f"--seconds={budget:.2f}"]
        return [*TILEWRIGHT, "tune", *given, "--target=cuda", "--json", *options]

    program = program.shrunk() if visit.is_rehearsal else program
    (path := visit.scratch / f"{program.name}.mlir").write_text(program.text())
    return Job(program.name, command, read, visit.on_driver())


def plans(visit: Visit) -> list[Job]:
    """Every candidate, proven or not: against float64, and each in turn against the default."""
    query = "timeout -s KILL 10 nvidia-smi --query-gpu=compute_cap --format=csv,noheader"
    capability = subprocess.getoutput(query)  # which hangs where a GPU does
    chip = "sm_90a" if capability.startswith("9.0") else "sm_80"
    every = [CUDA_TESTS / "kernels/test_every_plan.py", "-k", f"only_a_gpu and {chip}"]
    sweep = _pytest(visit, "against float64", *every, weight=3, TILEWRIGHT_TEST_SWEEP="1")
    checks = [_tune(visit, program, "--check") for program in visit.some(UNEVEN)]
    return checks if visit.is_rehearsal else [sweep, *checks]


def tune(visit: Visit) -> list[Job]:
    pairs = zip(MATMULS, ATTENTIONS)
    programs = dict.fromkeys([*(each for pair in pairs for each in pair), *MATMULS, *ATTENTIONS])
    return [_tune(visit, program) for program in visit.some(list(programs))]


def _benchmark(*groups: Sequence[str]) -> Callable[[Visit], list[Job]]:
    """Each group of rows has a process, so that a fault in one spoils no other."""

    def read(output: str) -> Reading:
        lines = [json.loads(x) for x in re.findall(r'(?m)^(\{"machine".*)\n', output)]
        found = {"machine": lines[0]["machine"], "rows": [line["row"] for line in lines]}
        return found, gpu_tables.failures(found["rows"], ours=True)

    def job(visit: Visit, rows: Sequence[str]) -> Job:
        options = ["--rehearse", "--rounds=1"] if visit.is_rehearsal else []
        command = [PYTHON, "benchmarks/gpu.py", "--json-lines", *options, *visit.some(rows)]
        return Job(" ".join(rows), lambda _: command, read)

    return lambda visit: [job(visit, rows) for rows in visit.some(groups)]


def launches(visit: Visit) -> list[Job]:
    how = "--rehearse" if visit.is_rehearsal else "--real"
    command = [PYTHON, "benchmarks/gpu_launches.py", "--json", how]
    return [Job("launches", lambda _: command, lambda output: (json.loads(output), []))]


@dataclass(frozen=True)
class Stage:
    jobs: Callable[[Visit], list[Job]]
    usual: float  # seconds that it is guessed to need, by which stages share a limit
    width: int = 1  # jobs at once, where none is timed

    seconds = 460


STAGES = {
    "machine": Stage(machine, 30),
    "tests": Stage(tests, 200),
    "kernels": Stage(kernels, 200),
    "plans": Stage(plans, 200, width=3),
    "tune": Stage(tune, 400),
    "matmul": Stage(_benchmark(*([each.name] for each in MATMULS)), 150),
    "attention": Stage(_benchmark(*([each.name] for each in ATTENTIONS)), 130),
    "streaming": Stage(_benchmark(STREAMING), 80),
    "models": Stage(_benchmark(*([name] for name in MODELS)), 400),
    "launches": Stage(launches, 40),
}
