"""The machine's limits, measured in a process of their own, as each engine's times are."""

from comparison.worker import Settings, time_slice
from tilewright.compiler.limits import Limits, Probes


class Machine:
    """The requests that the measuring process serves."""

    def __init__(self, settings: Settings):
        self.probes = Probes(settings.chip, settings.threads, time_slice)

    def limits(self) -> Limits:
        return self.probes.limits()
