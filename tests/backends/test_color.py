"""The colour kernels of every backend, against brute force and their plain twins."""

import itertools
import sys

import numpy as np
import pytest

from gpukmeans import quantize
from gpukmeans.backends.array_api import ArrayApiBackend
from gpukmeans.backends.color.protocol import Clusters, Neighbours
from gpukmeans.backends.cpu.color import dither, kernels, wavefront
from gpukmeans.backends.select import host_backend
from gpukmeans.color.cells import count_colors
from gpukmeans.color.dither import neighbours_of
from gpukmeans.color.spaces import SPACES
from tests.color.images import composited, logo, photo, psnr, rgba, shown

PLAIN = ArrayApiBackend(np, "cpu")
HOSTS = pytest.mark.parametrize("host", [PLAIN, host_backend()], ids=["plain", "cpu"])
EVEN = np.indices((8, 8, 8), np.uint8).reshape(3, 8, -1).transpose(1, 2, 0) * 16


def on_host(backend, arrays):
    return [backend.to_host(array) for array in arrays]


@pytest.mark.parametrize(
    ("image", "per_cube"),
    [(photo(), 1000), (photo(), 10**6), (logo(), 1000)],
    ids=["cube", "table", "alpha"],
)
def test_counting_and_painting_across_slabs_and_full_tables(backend, monkeypatch, image, per_cube):
    sizes = {"_COUNTING_SLOTS": 64, "_TASK_PIXELS": 500, "_PIXELS_PER_CUBE": per_cube}
    for name, size in sizes.items():
        monkeypatch.setattr(kernels, name, size)
    monkeypatch.setattr("gpukmeans.backends.array_api.color._SLAB_PIXELS", 3000)
    image = np.vstack([image, image[::2], np.full_like(image, 255)])[:, 1:]
    visible = rgba(image).reshape(-1, 4)
    visible = visible * (visible[:, 3:] > 0)

    histogram = count_colors(backend, [image[:100], image[100:]])
    codes, colors, counts = on_host(backend, histogram)
    order = np.lexsort(colors.T[::-1])
    expected = np.unique(visible, axis=0, return_counts=True)
    assert np.array_equal(colors[order], expected[0]) and np.array_equal(counts[order], expected[1])
    bits = np.unpackbits(colors[..., None], axis=2, bitorder="little").swapaxes(1, 2)
    kinds = np.digitize(colors[:, 3], [1, 255])
    assert np.array_equal(codes, bits.reshape(-1, 32) @ (1 << np.arange(32)) + (kinds << 32))
    assert np.all(np.diff(codes) > 0)
    for dtype in np.uint16, np.uint32:
        rows = backend.asarray(np.arange(len(codes), dtype=dtype))
        paint = backend.color.painter(histogram, rows, image.shape[2])
        painted = paint(backend.asarray(image.reshape(len(visible), -1)))
        assert np.array_equal(colors[backend.to_host(painted)], visible)


@pytest.mark.parametrize(
    "image", [photo(), logo(), EVEN, EVEN[:1, :1]], ids=["photo", "logo", "ties", "one"]
)
@pytest.mark.parametrize("n_cells", [1, 100, 9000])
def test_cells_are_the_same_boxes_everywhere_and_hold_their_mean(backend, image, n_cells):
    histogram, plain = count_colors(backend, [image]), count_colors(PLAIN, [image])
    edges = backend.color.cut(histogram, n_cells)
    means, totals = on_host(backend, backend.color.pool(histogram, edges))
    edges = backend.to_host(edges)
    assert np.array_equal(edges, PLAIN.color.cut(plain, n_cells))
    assert len(edges) - 1 == min(n_cells, len(plain.codes))
    for start, stop, mean, total in list(zip(edges, edges[1:], means, totals, strict=False))[:100]:
        cell, counts = plain.colors[start:stop], plain.counts[start:stop]
        inside = (plain.colors >= cell.min(axis=0)) & (plain.colors <= cell.max(axis=0))
        assert inside.all(axis=1).sum() == len(cell) and total == counts.sum()
        levels = np.average(cell[:, :3], axis=0, weights=counts * cell[:, 3] + 1e-9)
        assert np.allclose(mean / 256, [*levels, counts @ cell[:, 3] / total], rtol=0, atol=1 / 255)


def test_cells_are_finest_where_the_pixels_are():
    histogram = count_colors(PLAIN, [photo(), np.tile(photo()[:8] // 8, (200, 1, 1))])
    cells = np.split(histogram.colors, PLAIN.color.cut(histogram, 100)[1:-1])
    widths = np.array([np.ptp(cell, axis=0).max() for cell in cells])
    is_dense = np.array([cell[:, :3].max() < 32 for cell in cells])
    assert widths[is_dense].mean() < widths[~is_dense].mean() / 3


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("channels", [3, 4])
def test_usage_counts_the_entries_and_the_error(backend, channels, is_weighted):
    rng = np.random.default_rng(0)
    pixels, palette = logo()[24, :, :channels].repeat(21, axis=0), logo(seed=1)[20, :9].copy()
    indices = rng.integers(9, size=32, dtype=np.uint8).repeat(42)
    counts = rng.integers(1, 99, len(pixels)) if is_weighted else np.ones(len(pixels), int)
    given = backend.asarray(counts) if is_weighted else None
    usage = backend.color.usage(backend.asarray(pixels), given, backend.asarray(indices), palette)
    errors = np.sum((composited(pixels) - composited(palette[indices])) ** 2, axis=1)
    assert np.array_equal(usage.counts, np.bincount(indices, counts, 9))
    assert usage.error == pytest.approx(counts @ errors * 255**2)


def test_every_backend_pairs_colours_with_the_same_entries(backend):
    result = quantize(logo(), 40)
    points = SPACES["ycc"].points(logo().reshape(-1, 4))
    labels, neighbours = result.indices.ravel(), neighbours_of(result.palette, SPACES["ycc"])
    there = Neighbours(*map(backend.asarray, neighbours))
    pairs = backend.color.pair(backend.asarray(points), backend.asarray(labels), there)
    expected = PLAIN.color.pair(points, labels, neighbours)
    assert all(map(np.array_equal, on_host(backend, pairs), expected))


def weighted_points(n):
    histogram = count_colors(PLAIN, [photo(25, 30)])
    weights = np.random.default_rng(0).integers(1, 99, n).astype(np.float32)
    return Clusters(SPACES["rgb"].points(histogram.colors[:: 700 // n][:n]), weights)


def test_merging_is_wards_method(backend):
    given = weighted_points(40)
    found = backend.color.ward(Clusters(*map(backend.asarray, given)), 7)
    means, weights = given
    while len(weights) > 7:
        costs = np.sum((means - means[:, None]) ** 2, axis=2) / (1 / weights + 1 / weights[:, None])
        np.fill_diagonal(costs, np.inf)
        pair = list(np.unravel_index(costs.argmin(), costs.shape))
        merged = np.average(means[pair], axis=0, weights=weights[pair])
        means = np.vstack([np.delete(means, pair, axis=0), merged])
        weights = np.append(np.delete(weights, pair), weights[pair].sum())
    for ours, true in zip(on_host(backend, found), (means, weights), strict=True):
        assert np.allclose(np.sort(ours, axis=0), np.sort(true, axis=0), atol=1e-3)


@HOSTS
@pytest.mark.parametrize("k", [5, 70])
def test_hartigans_method_ends_where_no_single_move_pays(host, k):
    points, weights = given = weighted_points(300)
    found, error = host.color.hartigan(given, points[:: 300 // k][:k], 12)

    distances = np.sum((points[:, None] - found.points) ** 2, axis=2)
    labels = distances.argmin(axis=1)
    masses, is_own = np.bincount(labels, weights), labels[:, None] == np.arange(k)
    assert np.allclose(masses, found.weights)
    assert error == pytest.approx(weights @ distances[is_own], 1e-4)
    with np.errstate(divide="ignore", invalid="ignore"):
        costs = distances / (1 / weights[:, None].astype(float) + np.where(is_own, -1, 1) / masses)
    has_company = masses[labels] > weights
    # The kernel looks only at the clusters that could be nearest to a cell of its block.
    would_stay = costs[is_own] <= 1.0001 * costs.min(axis=1)
    assert would_stay[has_company].mean() >= (1 if host is PLAIN else 0.99)


def textbook_floyd_steinberg(pixels, palette, strength):
    height, width, _ = pixels.shape
    wanted = np.pad(pixels.astype(np.float64), ((0, 1), (1, 1), (0, 0)))
    indices = np.empty((height, width), int)
    for y, x in itertools.product(range(height), range(width)):
        indices[y, x] = np.sum((palette - wanted[y, x + 1]) ** 2, axis=1).argmin()
        error = (wanted[y, x + 1] - palette[indices[y, x]]) * strength / 16
        wanted[y, x + 2] += 7 * error
        wanted[y + 1, x : x + 3] += np.outer([3, 5, 1], error)
    return indices


@pytest.mark.parametrize("shape", [(21, 30), (19, 3), (20, 1), (1, 9)])
@pytest.mark.parametrize(("levels", "strength"), [(2, 1.0), (4, 1.0), (4, 0.55)])
def test_without_its_rules_diffusion_is_the_textbook_one(monkeypatch, shape, levels, strength):
    plain = {"unseen": 0, "masking": 1e-6, "run_most": 0}
    defaults = tuple((dither.Rules._field_defaults | plain).values())
    monkeypatch.setattr(dither.Rules.__new__, "__defaults__", defaults)
    rng = np.random.default_rng(0)
    grid = np.array(list(itertools.product(np.linspace(0, 255, levels), repeat=3)))
    palette = np.abs(grid - rng.integers(4, size=grid.shape)).astype(np.uint8)  # no ties
    y, x = np.indices(shape)
    ramps = np.dstack([20 + 4 * x, 230 - 4 * y, 90 + 2 * (x + y)])
    pixels = (ramps + rng.integers(4, size=ramps.shape)).astype(np.uint8)
    result = quantize(pixels, palette=palette, dither=strength)
    assert np.array_equal(result.indices, textbook_floyd_steinberg(pixels, palette, strength))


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
