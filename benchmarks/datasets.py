"""Inputs for the k-means suites: generated, or real when `--data DIR` is given. DIR holds:

kodak/*.png
    Eastman Kodak's test photos. "Pixels" are those of kodim23.png.
vectors/t10k-images-idx3-ubyte.gz
    The MNIST test set, by LeCun, Cortes and Burges.
sipu/NAME.data.gz, sipu/NAME.labels0.gz
    Fränti and Sieranoja's clustering benchmarks.
optima/iris.txt, ruspini.txt, best_known.csv
    Rows after one header line, and the columns dataset,k,best_known_sse.
optima/tsplib1060.txt, image.txt, page.txt, harder.csv
    The same, with the columns dataset,k,lowest_seen.
tables/penguins.csv
    The Palmer penguins, by Horst, Hill and Gorman.
sentences.npy, tokens.npy, weights.npy
    What `python -m benchmarks.embed DIR` makes.
wallpapers/, charts/, screenshots/, sprites/, icons/
    PNGs from mate-backgrounds, Matplotlib, GNOME's and Rust's manuals, Frozen Bubble and logos,
    and Adwaita.
photos/, clips/NAME/
    Two of elementary's wallpapers, of 6 and 20 megapixels; and 100 PNG frames for each clip.
"""

import gzip
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

SIPU = {"s1": 15, "s3": 15, "a1": 20, "a3": 50, "unbalance": 8, "birch1": 100}
LARGE_SHAPES = [
    (2_000_000, 3, 64),
    (1_000_000, 16, 16),
    (500_000, 32, 256),
    (200_000, 128, 1024),
    (50_000, 768, 256),
]


class Case(NamedTuple):
    name: str
    X: np.ndarray
    k: int


def overlapping(n: int, d: int, k: int) -> np.ndarray:
    """Twice as many Gaussians as centres, as wide as they are far apart in each feature."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((2 * k, d), dtype=np.float32)
    return means[rng.integers(2 * k, size=n)] + rng.standard_normal((n, d), dtype=np.float32)


def noise(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).random((n, d), dtype=np.float32)


def sipu(data: Path, name: str) -> np.ndarray:
    return np.loadtxt(data / "sipu" / f"{name}.data.gz")


def mnist(data: Path) -> np.ndarray:
    with gzip.open(data / "vectors" / "t10k-images-idx3-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)


def pixels(data: Path) -> np.ndarray:
    return np.asarray(Image.open(data / "kodak" / "kodim23.png").convert("RGB")).reshape(-1, 3)


def patches(data: Path, n: int) -> np.ndarray:
    """Grey 16 x 16 patches from random places in the Kodak photos."""
    rng, paths, found = np.random.default_rng(0), sorted((data / "kodak").glob("*.png")), []
    for path in paths:
        every = np.lib.stride_tricks.sliding_window_view(Image.open(path).convert("L"), (16, 16))
        places = (rng.integers(size, size=-(-n // len(paths))) for size in every.shape[:2])
        found.append(every[*places].reshape(-1, 256))
    return rng.permutation(np.concatenate(found))[:n].astype(np.float32)


def cases(options, shapes: list[tuple[int, int, int]]) -> Iterator[Case]:
    """Overlapping clusters of the given shapes, then noise and real data, made one at a time."""
    if options.quick:
        yield Case("overlapping 3,000 x 5, k=8, float32", overlapping(3000, 5, 8), 8)
        return
    recipes: list[tuple[str, Callable[[], np.ndarray], int, str]] = [
        *(("overlapping", partial(overlapping, *shape), shape[2], "float32") for shape in shapes),
        ("overlapping", partial(overlapping, 500_000, 8, 8), 8, "float64"),
        ("overlapping", partial(overlapping, 100_000, 64, 100), 100, "float64"),
        ("noise", partial(noise, 100_000, 32), 64, "float32"),
    ]
    if options.data:
        recipes += [
            ("pixels", partial(pixels, options.data), 16, "float64"),
            ("pixels", partial(pixels, options.data), 256, "float32"),
            ("mnist", partial(mnist, options.data), 10, "float64"),
            ("mnist", partial(mnist, options.data), 256, "float32"),
            *(
                (name, partial(sipu, options.data, name), SIPU[name], "float64")
                for name in ("s1", "a3", "birch1")
            ),
        ]
    for source, make, k, dtype in recipes:
        X = make().astype(dtype, copy=False)
        name = f"{source} {len(X):,} x {X.shape[1]}, k={k}, {dtype}"
        if options.only in name:
            yield Case(name, X, k)
