"""The k-means benchmark suites still run, and report every measurement."""

import re
import shutil
from argparse import Namespace
from importlib import import_module

import pytest

from benchmarks import __main__, page
from benchmarks.figures import Comparison, Speeds, against_fastest, inertia_quality
from benchmarks.harness import ROOT


@pytest.fixture
def manual(tmp_path, monkeypatch):
    """A copy to write into."""
    monkeypatch.setattr(page, "peer_versions", lambda: "peer 1.0")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    return tmp_path


def block(path, name):
    return re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", path.read_text("utf-8"), re.DOTALL)[1]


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
def test_a_quick_run(suite, expected, capsys, monkeypatch, manual):
    monkeypatch.setattr("benchmarks.harness.SETTLE_SECONDS", 0)
    parts = import_module(f"benchmarks.{suite}").run(Namespace(quick=True, data=None, only=""))
    assert expected in capsys.readouterr().out
    if parts:
        page.write(manual, suite, parts, "a stamp")
        assert "a stamp" in block(manual / page.PAGE, suite)


def test_a_run_replaces_its_block_and_headline_and_names_its_losses(manual):
    comparisons = [
        against_fastest("wide", 1, {"slow": 100, "fast": 16}, *inertia_quality(1.0005, 1)),
        against_fastest("tiny", 1, {"slow": 0.999}),
        against_fastest("rough", 1, {"slow": 4}, *inertia_quality(1.02, 1)),
    ]
    files = [manual / name for name in (page.PAGE, "README.md", "docs/images/lloyd.svg")]
    other, written = block(files[0], "tables"), []
    for _ in range(2):
        page.write(manual, "lloyd", [Speeds("lloyd", "All", comparisons)], "a stamp")
        written.append([file.read_bytes() for file in files])
    assert written[0] == written[1]
    assert block(files[0], "tables") == other
    assert block(files[1], "lloyd") == "4.0x (0.99x to 16x)"
    losses = "It is slower on tiny (0.99x). Its result is worse on rough (inertia +2.0%)."
    assert f"All: **4.0x (0.99x to 16x)**. {losses}" in block(files[0], "lloyd")
    assert b">1,000 ms, fast 16,000 ms; same inertia<" in written[0][2]


def test_a_short_chart_still_shows_every_loss():
    jobs = [Comparison("", 1, "", ratio, is_worse=ratio == 9) for ratio in (9, 3, 0.5, 0.2, 5)]
    assert [it.ratio for it in Speeds("", "", jobs, slowest=1).drawn()] == [0.2, 0.5, 9]


def test_the_readme_quotes_the_page():
    quoted = re.findall(r"<!-- \w+ -->(.*?)<!-- /", (ROOT / "README.md").read_text("utf-8"))
    figures = (ROOT / page.PAGE).read_text("utf-8")
    assert quoted
    assert all(f"**{headline}**" in figures for headline in quoted)


@pytest.mark.parametrize("words", ["", "--data . --quick", "--data . --only s1"])
def test_a_partial_run_is_not_written(words, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["benchmarks", "lloyd", "--write", *words.split()])
    with pytest.raises(SystemExit):
        __main__.main()
    assert "takes a whole run" in capsys.readouterr().err


def test_a_run_without_a_block_or_a_peer_is_not_written(monkeypatch):
    with pytest.raises(SystemExit, match="no block"):
        page.check_writable(ROOT, "scaling")
    monkeypatch.setattr(page, "LIBRARIES", ["no-such-peer"])
    with pytest.raises(SystemExit, match="no-such-peer is missing"):
        page.check_writable(ROOT, "lloyd")
