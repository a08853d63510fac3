"""A function of the cuda targets that is split among ranks, each with its own device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tilewright.backends.cuda.host.launcher import DeviceLauncher
from tilewright.gpu.device import DeviceArray
from tilewright.ir.dtypes import Array
from tilewright.runtime.executable import Profile, Runner

if TYPE_CHECKING:  # one device need not load these
    from tilewright.backends.ranks import SplitFunction
    from tilewright.sharding.arrays import Layout


class OnWholeArrays:
    """A DeviceExecutable that cuts and joins the arrays that are split, in the host's memory."""

    def __init__(self, split: SplitFunction, local: DeviceLauncher):
        self._split, self._local = split, local
        self.device, self.copy = local.device, local.copy
        self.run = split.on_whole_arrays(local).run

    def result_shapes(self, arguments: Sequence[Any]) -> dict[int, tuple[int, ...]]:
        """None is promised, since a result may be joined from shards."""
        return {}

    def queue(
        self,
        arguments: Sequence[Array | DeviceArray],
        offered: Sequence[DeviceArray | None],
        stream: int,
        profile: Profile = None,
    ) -> list[DeviceArray]:
        split = self._split

        def on_shards(shards: Sequence[Any], offered: Any, _: Profile) -> list[Any]:
            return _staged(self._local.queue(shards, offered or (), stream, profile), split.results)

        whole: Any = split.on_whole_arrays(Runner(on_shards))
        return [
            x if isinstance(x, DeviceArray) else DeviceArray.from_numpy(self.device, x, stream)
            for x in whole.run(_staged(arguments, split.inputs), offered)
        ]


def _staged(arrays: Sequence[Array | DeviceArray], layouts: Sequence[Layout]) -> list[Any]:
    """The same, but those that are split are on the host."""
    return [
        array.numpy() if layout.sharding and isinstance(array, DeviceArray) else array
        for array, layout in zip(arrays, layouts)
    ]
