"""Attention over a cache that no single rank ever holds: mpiexec -n 2 python sharded_mpi.py"""

from pathlib import Path

import numpy as np
from mpi4py import MPI

import tilewright

comm = MPI.COMM_WORLD
attend = tilewright.compile(Path(__file__).with_name("sharded_attention.mlir"), comm=comm)["attend"]

# Every rank has the queries, and its own keys and values. The last ranks take any remainder.
share, extra = divmod(4096, comm.size)
keys = share + (comm.rank >= comm.size - extra)
q = np.random.default_rng(0).standard_normal((8, 16, 64), np.float32)
k, v = np.random.default_rng(1 + comm.rank).standard_normal((2, 8, keys, 64), np.float32)

y = attend(q, k, v, local=True)
if comm.rank == 0:
    print(f"{comm.size} ranks gave a result of shape {y.shape}")
