"""Brings the small packages that a machine with no network may lack, and installs none of them."""

import platform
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


def download(python: str, processor: str) -> int:
    """For Linux, from any machine. Gives pip's status; the old wheels stay if it fails."""
    systems = ["manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 29))]
    with tempfile.TemporaryDirectory() as folder:
        options = ["-q", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
        options += [f"--platform={system}_{processor}" for system in systems]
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
    what = f"{len(sizes)} wheels for Python {python} on {processor}"
    print(f"{what} are in {WHEELS}: {sum(sizes) / 1e6:.0f} MB")
    return 0


def supply(site: Path) -> dict[str, str]:
    """Unpacks those that are missing here or too old, and gives their versions."""
    installed, wanted, taken = _installed(), _wanted(), {}
    here = "cp{}{}".format(*sys.version_info)

    def lacks(name: str) -> bool:
        return name not in installed or _numbers(installed[name]) < _numbers(wanted.get(name, "0"))

    for wheel in sorted(WHEELS.glob("*.whl")):
        name, version, *_, abi, system = wheel.stem.split("-")
        fits = abi in ("none", "abi3", here) and system.endswith(("any", platform.machine()))
        if lacks(name := _canonical(name)) and fits:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(site)
            taken[name] = f"{version}, from its wheel"
    for name in (name for name in wanted if lacks(name) and name not in taken):
        taken[name] = "missing or too old"
        options = "--prepare {}.{} --processor {}".format(*sys.version_info[:2], platform.machine())
        advice = f"run {options} where there is a network"
        print(f"warning: {name} is missing or too old; {advice}", file=sys.stderr)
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
