"""One engine's process in `jax_step.py`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from comparison.worker import time_slice


class Trainer:
    """Each call goes on from the state that the last one gave, as training does."""

    def __init__(self, sizes: tuple[int, ...]):
        import jax
        from workloads import jax_transformer as model

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # saves a hop between threads
        self.jax, self.model = jax, model
        *self.state, self.text = model.first_state(model.Sizes(*sizes))
        self.step: Callable[..., Any]

    def xla(self, donates: bool) -> float:
        """The seconds that compiling takes. A donated state is updated in place."""
        step = self.jax.jit(self.model.step, donate_argnums=range(4) if donates else ())
        self.state, self.text = self.jax.tree.map(self.jax.numpy.array, (self.state, self.text))
        lowered, start = step.lower(*self.state, self.text), time.perf_counter()
        compiled = lowered.compile()

        def run(*arguments: Any) -> Any:
            results = compiled(*arguments)
            results[-1].block_until_ready()
            return results

        self.step = run
        return time.perf_counter() - start

    def tilewright(self, threads: int, chip: str | None, cache: Path) -> float:
        os.environ["TILEWRIGHT_CACHE_DIR"] = str(cache)
        import tilewright

        lowered = self.jax.jit(self.model.step).lower(*self.state, self.text)
        self.state, start = self.jax.tree.leaves(self.state), time.perf_counter()
        self.step = tilewright.compile(lowered, threads=threads, chip=chip)["main"]
        return time.perf_counter() - start

    def call(self) -> Any:
        *self.state, loss = self.step(*self.state, self.text)
        return loss

    def first_results(self) -> list[np.ndarray]:
        loss = self.call()
        return [np.array(x, float) for x in self.jax.tree.leaves((self.state, loss))]

    def slice(self) -> float:
        self.call()  # a call may outlast a slice, so this one wakes the threads
        return time_slice(self.call)
