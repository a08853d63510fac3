"""Random programs stay right whichever plans win, and each such plan passes the check."""

import random

import pytest
from support.programs import assert_same
from support.random_flows import Flow
from support.random_graphs import Graph
from support.sweeps import sampled

import tilewright
from tilewright import dialects
from tilewright.backends import backend_for
from tilewright.backends.base import Options
from tilewright.compiler.tunings import Tunings
from tilewright.kernels.findings import Finding
from tilewright.kernels.identities import fingerprint
from tilewright.report.tuning import runners, search, subjects


@pytest.mark.parametrize("seed", sampled([4], range(60)))
def test_a_random_program_with_random_winners(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    text, arrays = (Flow if seed % 4 == 3 else Graph)(seed).build()
    options = Options("cuda-emulator", "sm_90a") if seed % 5 == 1 else Options(threads=3)
    backend = backend_for(options)
    module, tunings = subjects.unplanned(dialects.parse(text), "f", backend), Tunings.of(backend)
    found = [x for x in subjects.subjects_of(module, arrays, backend) if not x.obstacle]
    for subject in found:
        subject.others = [winner := random.Random(seed).choice(subject.others)]
        tunings.keep(subject.identity, Finding(subject.shapes, fingerprint(winner.plan), 1, 2, 1))
    outcomes = search.outcomes_of(found, None)
    search.Search(backend, runners.Runner(options), None, clock=lambda: 0).run(outcomes, 1)
    assert [(x.obstacle, x.failures) for x in outcomes] == [(None, {})] * len(found)
    function = tilewright.compile(text, options.target, options.chip, options.threads)["f"]
    assert bool(function._executable._interface.tuned) == bool(found)
    assert_same(function(*arrays), tilewright.compile(text, "interpreter")["f"](*arrays), 2e-4)
