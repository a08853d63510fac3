"""Compiling for each register-tile template on whatever machine runs the tests."""

from dataclasses import replace

import pytest
from support.sweeps import IS_FULL

import tilewright
from tilewright.backends.cpu import chips
from tilewright.backends.cpu.templates import AVX2, AVX512, NEON, PORTABLE

TEMPLATES = {isa.name: isa for isa in (AVX512, AVX2, NEON, PORTABLE)}
CHIPS = ["host", "haswell", "x86-64", "AVX-512", "NEON"]
DISTINCT_CHIPS = CHIPS if IS_FULL else [chip for chip in CHIPS if chip != "host"]
"""One for each template, which is all that sets a kernel of floats apart."""


def compiled(source, name="f", chip="host", **options):
    """For a chip, or for another template's tile and blocking in this machine's instructions."""
    if chip not in TEMPLATES:
        try:
            program = tilewright.compile(source, chip=chip, **options)
        except tilewright.Error as error:
            if "cannot run on" in error.message:
                pytest.skip(error.message)
            raise
        return program[name]
    host = chips.runnable_chip(None)
    variant = host if host.isa is TEMPLATES[chip] else replace(host, isa=TEMPLATES[chip], extras=())
    real = chips.runnable_chip
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chips, "runnable_chip", lambda given: variant if given else real(None))
        return tilewright.compile(source, chip=chip, **options)[name]
