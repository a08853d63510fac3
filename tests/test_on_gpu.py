"""How tools/on_gpu.py meets failures. `make gpu-rehearsal` runs its real stages."""

import json
import sys
import zipfile

import pytest
from support.outside import ROOT

sys.path += [str(ROOT / "tools"), str(ROOT / "benchmarks")]

import gpu_tables
from gpu_visit import jobs, packages
from gpu_visit.record import Record


def job(name, script):
    command = [sys.executable, "-S", "-u", "-c", script]
    return jobs.Job(name, lambda _: command, lambda output: (json.loads(output), []))


def stage(folder, name, seconds, *given):
    record = Record(folder, False, {})
    with record.stage(name, seconds) as note:
        jobs.run(given, seconds, 1, {}, note)
    return record.failures(name)


def test_a_crash_or_a_hang_stops_no_other_job_and_loses_no_other_stage(tmp_path):
    absent = jobs.Job("absent", lambda _: [tmp_path / "nothing"], json.loads)
    crash = job("crash", "import os; print('last words'); os.abort()")
    first = stage(tmp_path, "first", 400, crash, absent, job("fine", "print(7)"))
    assert first[0] == "crash: ended with status -6\nlast words\n"
    assert first[1].startswith("absent: not started") and len(first) == 2
    hang = job("hang", "import time; time.sleep(400)")
    second = stage(tmp_path, "second", 0.1, hang, job("late", "print(8)"))
    assert second[0].startswith("hang: stopped after") and "out of time" in second[1]
    stages = json.loads((tmp_path / "gpu.json").read_text())["stages"]
    assert [each["result"] for each in stages["first"]["jobs"]] == [None, None, 7]
    assert "    last words" in (tmp_path / "gpu.md").read_text() and list(stages) == [
        "first",
        "second",
    ]


def test_a_file_that_is_not_its_own_is_kept(tmp_path):
    (tmp_path / "gpu.json").write_text("[1]")
    with pytest.raises(SystemExit, match="name another with -o"):
        Record(tmp_path, False, {})
    assert (tmp_path / "gpu.json").read_text() == "[1]"


def test_only_wheels_that_are_missing_or_too_old_are_taken(tmp_path, monkeypatch):
    wheels = {"click": "py3-none", "filelock": "py3-none", "webencodings": "py3-none"}
    for name, tags in (wheels | {"highspy": "cp27-cp27m"}).items():
        with zipfile.ZipFile(tmp_path / f"{name}-99.0-{tags}-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    monkeypatch.setattr(packages, "WHEELS", tmp_path)
    monkeypatch.setattr(packages, "_installed", lambda: {"click": "8.10", "filelock": "3.9.1"})
    taken = packages.supply(site := tmp_path / "site")
    assert {path.stem for path in site.glob("*.py")} == {"filelock", "webencodings"}
    assert taken["highspy"] == "missing or too old" and "click" not in taken
    (entries,) = site.glob("tilewright-*/entry_points.txt")
    assert "[torch_dynamo_backends]" in entries.read_text()


def test_a_ratio_is_to_the_fastest_peer():
    seconds = {"slow": [9, 9], "Tilewright": [2, 4], "fast": [1, 3], "Tilewright, tuned": [1, 1]}
    engines = {name: {"seconds": each, "figure": 1} for name, each in seconds.items()}
    (table,) = gpu_tables.tables([{"name": "row", "unit": "GB/s", "engines": engines}])
    assert table.endswith("| **0.62** (0.50 to 0.75) | **2.00** (1.00 to 3.00) |")
