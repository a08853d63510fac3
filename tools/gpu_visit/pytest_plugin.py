"""For pytest: a line for each result as it comes, and a new worker after a fault or a hang."""

import faulthandler
import json
import os
import sys

import pytest

MARK = "\nresult: "
PATIENCE = 200  # seconds for one test
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ


def _tell(report) -> None:
    if not IS_WORKER and (report.failed or getattr(report, "when", "") == "call" or report.skipped):
        why = report.longreprtext[-1500:] if report.failed else ""
        print(
            MARK + json.dumps([report.nodeid, report.outcome, why]), file=sys.__stdout__, flush=True
        )


pytest_runtest_logreport = pytest_collectreport = _tell


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """After a kernel's fault the driver refuses all work, which would fail every later test."""
    if not IS_WORKER:
        return (yield)
    faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
    result = yield
    if _is_poisoned():
        os._exit(1)
    faulthandler.cancel_dump_traceback_later()
    return result


def _is_poisoned() -> bool:
    from tilewright.gpu.device import DeviceError
    from tilewright.gpu.driver import open_device

    try:
        device = open_device()
    except DeviceError:
        return False
    try:
        device.synchronize()
    except DeviceError:
        return True
    return False
