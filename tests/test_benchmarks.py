"""The k-means benchmark suites still run, and report every measurement."""

from argparse import Namespace
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("suite", "expected"),
    [
        ("batch", "Lowest streamed speed"),
        ("lloyd", "Geometric mean"),
        ("default_fit", "Inertia against"),
        ("embeddings", "Spherical transform"),
        ("evaluation", "Lowest ratio for the sweep"),
        ("families", "in the worst family"),
        ("scaling", "| 10,000 |"),
        ("startup", "| a script that fits 300"),
        ("sweep", "`choose_k`"),
        ("variants", "sparse BisectingKMeans"),
    ],
)
def test_a_quick_run(suite, expected, capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.harness.SETTLE_SECONDS", 0)
    import_module(f"benchmarks.{suite}").run(Namespace(quick=True, data=None, only=""))
    assert expected in capsys.readouterr().out
