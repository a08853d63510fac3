"""`TILEWRIGHT_TEST_SWEEP=1` takes every case where a run takes only a sample by default."""

import os

IS_FULL = bool(os.environ.get("TILEWRIGHT_TEST_SWEEP"))


def sampled(usual, full):
    return full if IS_FULL else usual
