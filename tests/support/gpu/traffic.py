"""Counting the bytes that cross between the host and the emulator. The host waits for each read."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from tilewright.llvm.interface import MAX_SHOWN

RECORD = 8 * (1 + MAX_SHOWN)
"""The bytes in which kernels report a fault. They are cleared once, and read once at the end."""


@contextmanager
def traffic(device):
    seen = SimpleNamespace(reads=[], writes=[])
    with (
        mock.patch.object(device, "read", wraps=device.read) as read,
        mock.patch.object(device, "write", wraps=device.write) as write,
    ):
        yield seen
    seen.reads += [call.args[0].nbytes for call in read.call_args_list]
    seen.writes += [call.args[1].nbytes for call in write.call_args_list]
