"""How tools/on_gpu.py meets failures. `make gpu-rehearsal` runs its real stages."""

import json
import signal
import sys
import time
import zipfile
from dataclasses import replace

import pytest
from support.outside import ROOT

sys.path += [str(ROOT / "tools"), str(ROOT / "benchmarks")]

import gpu_tables
from gpu_visit import jobs, packages
from gpu_visit.record import Record
from gpu_visit.stages import STAGES, Visit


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


def test_a_job_that_waits_in_native_code_says_where_and_keeps_its_rows(tmp_path, monkeypatch):
    row = {"name": "first", "unit": "GB/s", "engines": {"Tilewright": {"failure": "wrong"}}}
    script = f"""if True:
        import faulthandler, signal, time
        faulthandler.enable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print({json.dumps({"machine": "a GPU", "row": row})!r})
        def stuck(): time.sleep(400)
        stuck()"""
    (rows,) = STAGES["streaming"].jobs(Visit(tmp_path, tmp_path, False))
    rows = replace(rows, command=job("", script).command)
    monkeypatch.setattr(jobs, "_STOPS", {signal.SIGINT: 0, signal.SIGABRT: 400})
    running, noted = jobs._Running(rows, 400, 400, {}), []
    while running.state()["result"] is None and running.process.poll() is None:
        time.sleep(0.01)
    running.end(lambda state, _: noted.append(state))
    wrong, stopped = noted[0]["failures"]
    assert noted[0]["result"]["rows"] == [row] and wrong == "Tilewright on first: wrong"
    assert stopped.startswith("stopped after") and 'File "<string>", line' in stopped


def test_a_crash_is_told_by_its_innermost_call_even_after_other_failures(tmp_path):
    calls = "Current thread 0x1\n  in culprit\n" + "  in caller\n" * 900
    report = f"Fatal Python error: Bus error\n\n{'Thread 0x2 ' * 900}\n{calls}\nExtension modules: "
    crash = job("crash", f"print({report + 'x, ' * 900!r}); raise SystemExit(9)")
    earlier, last = stage(tmp_path, "s", 400, replace(crash, read=lambda _: (1, ["earlier"])))
    assert earlier == "crash: earlier" and "Bus error\nCurrent thread 0x1\n  in culprit" in last


def test_a_second_signal_does_not_keep_a_job_from_being_ended(tmp_path, monkeypatch):
    script = """if True:
        import os, signal, sys, time
        def again(*_):
            os.kill(os.getppid(), signal.SIGTERM)
            sys.exit("error: last words")
        signal.signal(signal.SIGINT, again)
        os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(400)"""
    monkeypatch.setattr(jobs, "_interrupts", [])
    monkeypatch.setattr(jobs, "_STOPS", {signal.SIGINT: 400})
    handlers = {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    jobs.defer_interrupts()
    try:
        with pytest.raises(KeyboardInterrupt):
            stage(tmp_path, "s", 400, job("slow", script))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    summary = Record(tmp_path, False, {}).summary(["s"])
    assert "not finished" in summary and " s: error: last words" in summary


def test_a_file_that_is_not_its_own_is_kept(tmp_path):
    (tmp_path / "gpu.json").write_text("[1]")
    with pytest.raises(SystemExit, match="name another with -o"):
        Record(tmp_path, False, {})
    assert (tmp_path / "gpu.json").read_text() == "[1]"


def test_only_wheels_that_are_missing_or_too_old_are_taken(tmp_path, monkeypatch):
    wheels = dict.fromkeys(["click", "filelock", "webencodings"], "py3-none-any")
    wheels |= {"highspy": "cp27-cp27m-any", "safetensors": "cp310-abi3-manylinux2014_s390x"}
    for name, tags in wheels.items():
        with zipfile.ZipFile(tmp_path / f"{name}-99.0-{tags}.whl", "w") as wheel:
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
