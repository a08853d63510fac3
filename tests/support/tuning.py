"""Tuning in this process, with times that a test makes up."""

import json

import pytest
from support.commands import tilewright

from tilewright.report.tuning import runners, subjects, whole


class Scripted(runners.Runner):
    """It checks for real. Each candidate takes what `seconds` says, and the default takes 1."""

    seconds = staticmethod(lambda trial: 2.0)
    checked = None

    def check(self, trial):
        self.checked.append(trial.words)
        super().check(trial)

    def time(self, trial, repeats):
        return self.seconds(trial) if trial.name else 1.0


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Runs the command with a cache of its own, on the first `most` candidates of each kernel."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(runners, "RunnerApart", Scripted)
    monkeypatch.setattr(whole, "kernel_seconds", lambda *_: 1.0)
    found = subjects.subjects_of

    def run(*arguments, seconds=lambda trial: 0.5, most=1, status=0, as_json=True):
        def few(*given):
            for subject in (some := found(*given)):
                subject.others = subject.others[:most]
            return some

        monkeypatch.setattr(subjects, "subjects_of", few)
        monkeypatch.setattr(Scripted, "seconds", staticmethod(seconds))
        monkeypatch.setattr(Scripted, "checked", run.checked)
        run.checked.clear()
        result = tilewright("tune", *arguments, *["--json"] * as_json)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if as_json else result.output

    run.checked = []
    return run
