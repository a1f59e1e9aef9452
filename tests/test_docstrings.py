"""The examples in the package's docstrings run, in an empty folder, and print what they show."""

import doctest
from importlib import import_module

import pytest
from matplotlib import pyplot

from tests.processes import ROOT

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "gpukmeans").rglob("*.py"))
    if b">>> " in path.read_bytes()
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed = doctest.testmod(import_module(name), optionflags=flags, verbose=False).failed
    pyplot.close("all")
    assert not failed
