"""Sizes, rates and times, as people type and read them."""

from __future__ import annotations

import re

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*(\S*)\s*", re.IGNORECASE)
_BYTES = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
_PREFIXES = ("", "K", "M", "G", "T", "P")

BYTES = {
    **{f"{p}{unit}": 1000.0**n for n, p in enumerate(_PREFIXES) for unit in ("", "B")},
    **{unit: 1024.0**n for n, unit in enumerate(_BYTES)},
    **{f"{p}i": 1024.0**n for n, p in enumerate(_PREFIXES) if p},
    "kB": 1000.0,
}
BYTE_RATES = {
    **{f"{unit}ps": size for unit, size in BYTES.items() if unit.endswith("B")},
    **{f"{p}{u}": 1000.0**n / 8 for n, p in enumerate(_PREFIXES) for u in ("b/s", "bps", "bit/s")},
    **BYTES,
    **{f"{unit}/s": size for unit, size in BYTES.items() if unit},
}
"""Networks are sold in bits. Where units differ only in case, the later has the lower-case form."""

FLOPS = {
    f"{p}{unit}": 1000.0**n
    for n, p in enumerate(_PREFIXES)
    for unit in (
        "",
        "F",
        "FLOP/s",
        "FLOPs",
        "FLOPS",
        "FLOPS/s",
        "Flop/s",
        "Flops",
        "flop/s",
        "flops",
    )
}
SECONDS = {"": 1.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9}


def quantity(text: str, units: dict[str, float]) -> float | None:
    """A number with one of the units. All in lower case will do, but `Gb` is no `GB`."""
    match = _QUANTITY.fullmatch(text)
    known = {unit.lower(): size for unit, size in units.items()} | units
    return float(match[1]) * known[match[2]] if match and match[2] in known else None


def bytes_text(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_BYTES) - 1)
    return f"{count / 1024**power:.4g} {_BYTES[power]}"


def rate_text(rate: float, unit: str = "B") -> str:
    power = max((n for n in range(len(_PREFIXES)) if rate >= 1000**n), default=0)
    return f"{rate / 1000**power:.4g} {_PREFIXES[power]}{unit}/s"


def seconds_text(seconds: float) -> str:
    unit = next((unit for unit in ("s", "ms") if seconds >= SECONDS[unit]), "us")
    return f"{seconds / SECONDS[unit]:.4g} {unit}"
