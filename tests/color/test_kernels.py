"""Each speed trick against the plain way."""

import itertools
import sys

import numpy as np
import pytest

from gpukmeans import quantize
from gpukmeans.backends.select import select_backend
from gpukmeans.color import palette, pixels, wavefront
from gpukmeans.color.sheet import Sheet
from gpukmeans.color.spaces import SPACES
from tests.color.images import logo, photo, psnr, rgba, shown


def open_on_cpu(image):
    return pixels.open_pixels(select_backend("cpu", image, 0), image)


@pytest.mark.parametrize(
    ("image", "per_cube"),
    [(photo(), 1000), (photo(), 10**6), (logo(), 1000)],
    ids=["cube", "table", "alpha"],
)
def test_counting_and_painting_across_slabs_and_full_tables(backend, monkeypatch, image, per_cube):
    monkeypatch.setattr(pixels, "_PIXELS_PER_CUBE", per_cube)
    for name, size in {"_COUNTING_SLOTS": 64, "_TASK_PIXELS": 500, "_DEVICE_SLAB": 1000}.items():
        monkeypatch.setattr(pixels, name, size)
    image = np.vstack([image, image[::2], np.full_like(image, 255)])
    visible = rgba(image).reshape(-1, 4)
    visible = visible * (visible[:, 3:] > 0)
    colors, counts = np.unique(visible, axis=0, return_counts=True)

    opened = pixels.open_pixels(backend, image)
    histogram = opened.histogram()
    order = np.lexsort(histogram.colors.T[::-1])
    assert np.array_equal(histogram.colors[order], colors)
    assert np.array_equal(histogram.counts[order], counts)
    painted = opened.paint(histogram, np.arange(len(colors), dtype=np.uint32))
    assert np.array_equal(histogram.colors[backend.to_host(painted)], visible)


def test_codes_interleave_the_channels_and_ascend():
    histogram = open_on_cpu(logo()).histogram()
    bits = np.unpackbits(histogram.colors[..., None], axis=2, bitorder="little")
    expected = bits.swapaxes(1, 2).reshape(-1, 32) @ (1 << np.arange(32))
    assert np.array_equal(histogram.codes, expected) and np.all(np.diff(expected) > 0)


def test_cells_are_disjoint_boxes_and_finest_where_the_pixels_are():
    image = photo()
    histogram = open_on_cpu(np.vstack([image, np.tile(image[:8] // 8, (200, 1, 1))])).histogram()
    starts = np.sort(palette._Rows(histogram, SPACES["rgb"]).cut(100))
    cells = np.split(histogram.colors, starts[1:])
    for cell in cells:
        inside = (histogram.colors >= cell.min(axis=0)) & (histogram.colors <= cell.max(axis=0))
        assert inside.all(axis=1).sum() == len(cell)
    widths = np.array([np.ptp(cell, axis=0).max() for cell in cells])
    is_dense = np.array([cell[:, :3].max() < 32 for cell in cells])
    assert widths[is_dense].mean() < widths[~is_dense].mean() / 3


def test_merging_is_wards_method():
    rng = np.random.default_rng(0)
    means, weights = rng.random((60, 3)).astype(np.float32) * 255, rng.integers(1, 99, 60) * 1.0
    sheet = Sheet(means, weights, np.arange(61))
    sheet.merge(7)
    found = sheet.columns[:3, :7].T
    while len(weights) > 7:
        costs = np.sum((means - means[:, None]) ** 2, axis=2) / (1 / weights + 1 / weights[:, None])
        np.fill_diagonal(costs, np.inf)
        pair = list(np.unravel_index(costs.argmin(), costs.shape))
        merged = np.average(means[pair], axis=0, weights=weights[pair])
        means = np.vstack([np.delete(means, pair, axis=0), merged])
        weights = np.append(np.delete(weights, pair), weights[pair].sum())
    assert np.allclose(np.sort(found, axis=0), np.sort(means, axis=0), atol=1e-3)


@pytest.mark.parametrize("k", [5, 70])
def test_settling_ends_where_no_single_move_pays(k):
    histogram = open_on_cpu(photo(25, 30)).histogram()
    rows = palette._Rows(histogram, SPACES["rgb"])
    points, weights = rows.points, np.random.default_rng(0).integers(1, 9, len(rows.points)) * 1.0
    sheet = Sheet(points, weights, np.linspace(0, len(points), k + 1).astype(int))
    error = sheet.settle(Sheet(points, weights, np.arange(len(points) + 1)), 100)

    distances = np.sum((points[:, None] - sheet.columns[:3, :k].T) ** 2, axis=2)
    labels = distances.argmin(axis=1)
    masses, is_own = np.bincount(labels, weights), labels[:, None] == np.arange(k)
    assert np.allclose(masses, 1 / sheet.columns[4, :k])
    assert error == pytest.approx(weights @ distances[is_own], 1e-4)
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = distances / (1 / weights[:, None] + np.where(is_own, -1, 1) / masses)
    has_company = masses[labels] > weights
    assert np.all(costs[is_own][has_company] <= 1.0001 * costs.min(axis=1)[has_company])


@pytest.mark.parametrize("channels", [3, 4])
def test_runs_of_every_length_count_as_their_pixels(channels):
    colors = logo()[24, :, :channels]
    image = np.repeat(colors, np.arange(1, 65), axis=0).reshape(20, -1, channels)
    exact, dithered = quantize(image), quantize(image, 4, dither=1)
    assert psnr(image, shown(dithered)) == pytest.approx(dithered.psnr)
    visible = rgba(image)[..., 3] > 0
    assert np.array_equal(shown(exact)[visible], image[visible])
    for result in (exact, dithered):
        assert np.allclose(result.shares * visible.size, np.bincount(result.indices.ravel()))


@pytest.mark.parametrize(("workers", "strip"), [(2, 8), (5, 3), (3, 11)])
def test_a_wavefront_dithers_as_one_thread_does(monkeypatch, workers, strip):
    image = photo(70, 203)
    monkeypatch.setattr(wavefront, "_STRIP_ROWS", 100)
    expected = quantize(image, 8, dither=1).indices
    monkeypatch.setattr(wavefront, "_STRIP_ROWS", strip)
    monkeypatch.setattr(wavefront, "thread_count", lambda: workers)
    assert np.array_equal(quantize(image, 8, dither=1).indices, expected)


def test_an_interrupted_strip_leaves_no_thread_waiting():
    def tile(rows, steps):
        if rows[0] == 64 and steps[0]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wavefront.in_wavefront(tile, 1000, 1000)


def test_an_interrupt_after_any_native_call_leaves_no_thread_waiting(monkeypatch):
    def in_turn(task, n_tasks, _):
        with pytest.raises(KeyboardInterrupt):
            sys.setprofile(interrupt)
            task(0, 0)
        for index in range(1, n_tasks):
            task(1, index)

    def interrupt(frame, event, _):
        if event == "c_return" and next(calls) == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(wavefront, "thread_count", lambda: 2)
    monkeypatch.setattr(wavefront, "share", in_turn)
    for spared in range(12):
        calls = itertools.count(-spared)
        wavefront.in_wavefront(lambda rows, steps: None, 200, 1000)
