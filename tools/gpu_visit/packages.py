"""Brings the small packages that a machine with no network may lack, and installs none of them."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from gpu_visit import ROOT

WHEELS = ROOT / ".wheels"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LARGE = ("llvmlite", "numpy")  # the machine's own must do
FOR_TESTS = ("filecheck", "hypothesis", "mpmath", "pytest>=8", "pytest-xdist")
REPORTED = (*LARGE, "torch", "triton", "cuda_bindings", "transformers")


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.match(r"[\d.]*\d", version)[0].split(".")))


def _wanted() -> dict[str, str]:
    """The least version of each."""
    found = (
        re.match(r"([\w-]+)(?:>=([\d.]+))?", x) for x in (*PROJECT["dependencies"], *FOR_TESTS)
    )
    return {_canonical(x[1]): x[2] or "0" for x in found if x[1] not in LARGE}


def _installed() -> dict[str, str]:
    found = reversed([each for each in metadata.distributions() if each.name])
    return {_canonical(each.name): each.version for each in found}


def versions() -> dict[str, str]:
    installed = _installed()
    return {"python": sys.version.split()[0]} | {x: installed.get(x, "missing") for x in REPORTED}


def download(python: str) -> int:
    """Gives pip's status. The wheels that were there stay if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["-q", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
        wanted = [f"{name}>={least}" for name, least in _wanted().items()]
        if status := subprocess.call([sys.executable, "-m", "pip", "download", *options, *wanted]):
            return status
        WHEELS.mkdir(exist_ok=True)
        for old in WHEELS.glob("*.whl"):
            old.unlink()
        for wheel in Path(folder).glob("*.whl"):
            if not wheel.name.startswith(LARGE):
                shutil.move(wheel, WHEELS)
    sizes = [wheel.stat().st_size for wheel in WHEELS.glob("*.whl")]
    print(f"{len(sizes)} wheels for Python {python} are in {WHEELS}: {sum(sizes) / 1e6:.0f} MB")
    return 0


def supply(site: Path) -> dict[str, str]:
    """Unpacks those that are missing here or too old, and gives their versions."""
    installed, wanted, taken = _installed(), _wanted(), {}
    here = "cp{}{}".format(*sys.version_info)

    def lacks(name: str) -> bool:
        return name not in installed or _numbers(installed[name]) < _numbers(wanted.get(name, "0"))

    for wheel in sorted(WHEELS.glob("*.whl")):
        name, version, *_, abi, _ = wheel.stem.split("-")
        if lacks(name := _canonical(name)) and abi in ("none", "abi3", here):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            taken[name] = f"{version}, from its wheel"
    for name in (name for name in wanted if lacks(name) and name not in taken):
        taken[name] = "missing or too old"
        advice = "--prepare {}.{} where there is a network".format(*sys.version_info)
        print(f"warning: {name} is missing or too old; run {advice}", file=sys.stderr)
    if "tilewright" not in installed:
        _declare_ourselves(site)
    return taken


def _declare_ourselves(site: Path) -> None:
    """So that `torch.compile` finds the backend by its name."""
    import tilewright

    (folder := site / f"tilewright-{tilewright.__version__}.dist-info").mkdir(parents=True)
    (folder / "METADATA").write_text(f"Name: tilewright\nVersion: {tilewright.__version__}\n")
    lines = []
    for group, entries in PROJECT["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in entries.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))
