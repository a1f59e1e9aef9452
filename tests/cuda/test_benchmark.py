"""The GPU benchmark runs, so that the first real card's time is not spent on fixing it."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import gpu, gpu_peers, harness
from tests import truth


@pytest.mark.emulated
def test_a_quick_run_on_the_emulator(usable, monkeypatch, capsys):
    def broken(X, init):
        raise ValueError("d must be a multiple of 16")

    peers = {"idle": lambda X, init: lambda n_iter: init, "broken": broken}
    monkeypatch.setattr(gpu_peers, "installed", lambda: peers)
    monkeypatch.setattr(harness, "SETTLE_SECONDS", 0)
    gpu.run(SimpleNamespace(quick=True, only=""))
    report = capsys.readouterr().out
    for expected in ("| narrow3 |", "| advance |", "| pairwise |", "our inertia: -", "failed"):
        assert expected in report


def test_the_plain_torch_peer_runs_lloyd():
    pytest.importorskip("torch")
    X = truth.blobs(300, 4, 3, dtype=np.float32)
    labels = truth.nearest(X, X[:3])
    expected = [X[labels == cluster].mean(axis=0) for cluster in range(3)]
    np.testing.assert_allclose(gpu_peers.plain_torch(X, X[:3], "cpu")(1), expected, rtol=1e-4)
