"""Calling the CUDA driver through cuda-bindings, with every result checked."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from tilewright.errors import install_advice
from tilewright.gpu import entry_points
from tilewright.gpu.device import DeviceError

_WITHOUT_A_GPU = 'target="cuda-emulator" needs no GPU'
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": _WITHOUT_A_GPU,
    "CUDA_ERROR_STUB_LIBRARY": f"libcuda is the toolkit's stub, and no driver; {_WITHOUT_A_GPU}",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork; start processes with `spawn`",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "libcuda and the kernel's driver differ in version",
    "CUDA_ERROR_NOT_SUPPORTED": "a virtual GPU may lack the memory pools that we need",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "compile for this GPU's chip",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "update the NVIDIA driver",
    "CUDA_ERROR_ILLEGAL_ADDRESS": 'target="cuda-emulator" names the instruction and the thread',
    "CUDA_ERROR_MISALIGNED_ADDRESS": 'target="cuda-emulator" names the instruction and the thread',
}


class DriverError(DeviceError):
    """A call that the driver refused. `code` is such as "CUDA_ERROR_OUT_OF_MEMORY"."""

    code = ""


class Driver:
    """`driver("cuDeviceGet", 0)` gives a call's results without its status, or raises."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise DeviceError(
                f"running on a GPU needs cuda-bindings; {install_advice('cuda')}"
            ) from None
        self.api, self._success = driver, driver.CUresult.CUDA_SUCCESS
        try:
            started = driver.cuInit(0)
        except (RuntimeError, OSError):  # how the bindings say that they cannot load libcuda
            raise DeviceError(f"no NVIDIA driver was found; {_WITHOUT_A_GPU}") from None
        self._checked("cuInit", started)

    def __call__(self, name: str, *arguments: object) -> Any:
        try:
            results = getattr(self.api, name)(*arguments)
        except RuntimeError as error:  # the installed driver lacks the function
            raise DriverError(f"{name} failed: {error}; update the NVIDIA driver") from None
        except OverflowError as error:
            raise DriverError(f"{name} was given a number that is out of range: {error}") from None
        return self._checked(name, results)

    def address(self, name: str) -> int:
        flags = self.api.CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
        if found := int(self("cuGetProcAddress", name.encode(), entry_points.VERSION, flags)[0]):
            return found
        raise DriverError(f"the NVIDIA driver lacks {name}; update it")

    def function(self, name: str, *types: Any) -> Callable[..., int]:
        """It gives its status, and is several times quicker than the bindings' own."""
        return ctypes.CFUNCTYPE(ctypes.c_int32, *types)(self.address(name))

    def refusal(self, name: str, status: int) -> DriverError:
        try:
            return self._refusal(name, self.api.CUresult(status))
        except ValueError:
            return DriverError(f"{name} failed with error {status}, which cuda-bindings lacks")

    def _checked(self, name: str, results: tuple[Any, ...]) -> Any:
        status, *values = results
        if status == self._success:
            return values[0] if len(values) == 1 else values
        # Named here, it would be in a cycle with its traceback, and keep the callers' arrays alive.
        raise self._refusal(name, status)

    def _refusal(self, name: str, status: Any) -> DriverError:
        known, text = self.api.cuGetErrorString(status)
        parts = [f"{name} failed with {status.name}"]
        if known == self._success:
            parts[0] += f" ({text.decode(errors='replace')})"
        if status.name in _ADVICE:
            parts.append(_ADVICE[status.name])
        error = DriverError("; ".join(parts))
        error.code = status.name
        return error
