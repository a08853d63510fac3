"""The files of figures and failures, which are whole at any moment."""

import json
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpu_visit import page
from gpu_visit.jobs import Note
from tilewright import files

_SHOWN = 5  # failures of each stage, in the summary


def _gist(failure: str) -> str:
    """Its first line, and the last of the others that names an error."""
    first, *others = failure.splitlines()
    errors = [line.strip() for line in others if re.search(r"(?i)error:", line)]
    return ": ".join([first, *errors[-1:]])


class Record:
    def __init__(self, folder: Path, is_rehearsal: bool, versions: Mapping[str, str]):
        """It goes on from the stages that the folder has."""
        self._folder, self._versions, self._is_rehearsal = folder, versions, is_rehearsal
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / "gpu.json"
            self._stages = json.loads(path.read_bytes())["stages"] if path.exists() else {}
        except (OSError, ValueError, LookupError, TypeError) as error:
            sys.exit(f"error: cannot keep results in {folder}: {error}; name another with -o")

    @contextmanager
    def stage(self, name: str, limit: float) -> Iterator[Note]:
        start, jobs = time.monotonic(), dict[str, Any]()
        self._stages[name] = stage = {
            "started": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()),
            "is_rehearsal": self._is_rehearsal,
            "is_finished": False,
            "versions": self._versions,
            "limit": limit,
        }

        def save() -> None:
            stage.update(seconds=time.monotonic() - start, jobs=list(jobs.values()))
            files.write_text(self._folder / "gpu.json", json.dumps({"stages": self._stages}))
            files.write_text(self._folder / "gpu.md", page.markdown(self._stages))

        def note(job: dict[str, Any], printed: str) -> None:
            jobs[job["name"]] = job
            save()
            if job.get("status") is not None:
                verdict = "failed" if job["failures"] else "done"
                print(f"{name}: {job['name']}: {verdict} in {job['seconds']:.0f} s", flush=True)
                with open(self._folder / "gpu.log", "a", encoding="utf-8") as log:
                    log.write(f"==== {stage['started']}, {name}: {job['command']}\n{printed}\n")

        save()
        yield note
        stage["is_finished"] = True
        save()

    def failures(self, name: str) -> list[str]:
        return page.failures(self._stages[name])

    def summary(self, names: Sequence[str]) -> str:
        lines = [""]
        for name in filter(self._stages.__contains__, names):
            stage = self._stages[name]
            lines += [
                f"{name}: {page.verdict(stage)}",
                *(f"{x}\n" for x in page.tables(name, stage)),
            ]
            lines += [f"  {_gist(x)[:300]}" for x in self.failures(name)[:_SHOWN]]
        return "\n".join([*lines, f"All of it is in {self._folder / 'gpu.md'}."])
