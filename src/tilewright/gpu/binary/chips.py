"""The vendors' chips, and the version of PTX that is written for each of NVIDIA's."""

from __future__ import annotations

import re

from tilewright.dialects.gpu import attributes as g
from tilewright.errors import ArgumentError

# The chips that each version of PTX added.
_ADDED = {
    40: "30 32 35 50",
    41: "37 52",
    42: "53",
    50: "60 61 62",
    60: "70",
    61: "72",
    63: "75",
    70: "80",
    71: "86",
    74: "87",
    78: "89 90",
    80: "90a",
    86: "100 100a 101 101a",
    87: "120 120a",
    88: "100f 101f 103 103a 103f 120f 121 121a 121f",
    90: "88 110 110a 110f",
}
FIRST_PTX = {f"sm_{chip}": version for version, chips in _ADDED.items() for chip in chips.split()}
_AMD_MODES = r"(?::\w+[+-])*"
_USUAL_PTX = 80  # every driver of CUDA 12 reads it, and it has all of sm_90a's instructions
_USUAL_PARAMETER_BYTES, _LONG_PARAMETERS_PTX = 4096, 81


def generation(chip: str) -> int:
    """90 for "sm_90a"."""
    if chip not in FIRST_PTX:
        known = ", ".join(sorted(FIRST_PTX, key=lambda name: (generation(name), name)))
        raise ArgumentError(f"unknown NVIDIA chip '{chip}'; the chips are {known}")
    return int(chip.removeprefix("sm_").rstrip("af"))


def amd_version(chip: str) -> tuple[int, int, int]:
    """(9, 0, 10) for "gfx90a:xnack+". A generic chip has the first version of its family."""
    if match := re.fullmatch(rf"gfx(\d\d?)(\d)([\da-f]){_AMD_MODES}", chip):
        return int(match[1]), int(match[2]), int(match[3], 16)
    if match := re.fullmatch(rf"gfx(\d\d?)(?:-(\d))?-generic{_AMD_MODES}", chip):
        return int(match[1]), int(match[2] or 0), 0
    raise ArgumentError(f"unknown AMD chip '{chip}'; their names are like gfx90a or gfx11-generic")


def warp_size(target: g.Target) -> int:
    """AMD's chips from gfx10 on have both sizes."""
    if target.name == g.NVVM:
        return 32
    wants_32 = "no_wave64" in target.flags or "+wavefrontsize32" in target.settings["features"]
    return 32 if amd_version(target.chip)[0] >= 10 and wants_32 else 64


def with_ptx_version(chip: str, features: str, parameter_bytes: int = 0) -> str:
    """A target's features, which then name a version of PTX that has the chip.

    `parameter_bytes` are the most that a kernel takes.
    """
    generation(chip)
    first, given = FIRST_PTX[chip], re.findall(r"\+ptx(\d+)", features)
    if not given:
        wanted = _LONG_PARAMETERS_PTX if parameter_bytes > _USUAL_PARAMETER_BYTES else _USUAL_PTX
        return ",".join(filter(None, [features, f"+ptx{max(first, wanted)}"]))
    if max(map(int, given)) < first:
        raise ArgumentError(
            f"{chip} needs '+ptx{first}' or later, but the features are '{features}'"
        )
    return features
