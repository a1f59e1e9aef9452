"""The sweep's jobs: each public call, its input, and what a user would run in its place."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
import sklearn.metrics
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, load_iris, load_sample_image, load_wine, make_blobs
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize

import gpukmeans

SIZES = {"tiny": (150, 4, 3), "medium": (20_000, 20, 12), "large": (400_000, 24, 40)}
RIVALS = {"scikit-learn": sklearn.cluster.KMeans}
if find_spec("sklearnex"):
    RIVALS["intelex"] = import_module("sklearnex.cluster").KMeans
IMAGE_SIZES = {"tiny": (96, 64), "medium": (640, 427), "large": (3000, 2000)}


class Job(NamedTuple):
    call: str
    data: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]


def blobs(n: int, d: int, k: int) -> np.ndarray:
    """Clusters of unequal width, half as many again as are asked for."""
    widths = np.linspace(1, 5, k + k // 2)
    return make_blobs(n, d, centers=len(widths), cluster_std=widths, random_state=1)[0]


def photo(size: str) -> Image.Image:
    flower = Image.fromarray(load_sample_image("flower.jpg"))
    return flower.resize(IMAGE_SIZES[size], Image.Resampling.LANCZOS)


def jobs(options) -> Iterator[Job]:
    for size, (n, d, k) in list(SIZES.items())[: 1 if options.quick else None]:
        X = blobs(n, d, k)
        yield from _methods(size, X, k)
        yield from _family(size, X, k)
        yield from _options(size, X, k)
        yield from _evaluation(size, X, k)
        yield from _tables(size, X, k)
        yield from _images(size)
    yield from _plots(*SIZES["tiny" if options.quick else "medium"])
    if not options.quick:
        yield from _kinds()
        yield from _wide(blobs(4000, 1024, 64).astype(np.float32), 64)


def _both(call: str, data: str, job: Callable[[Any], Any], ours: Any, theirs: Any) -> Job:
    return Job(call, data, partial(job, ours), {"scikit-learn": partial(job, theirs)})


def _with_kmeans(call: str, data: str, job: Callable[[Any], Any]) -> Job:
    """`job` takes a class, and makes the call to time. faiss is left out: its fits are worse."""
    return Job(call, data, job(gpukmeans.KMeans), {name: job(it) for name, it in RIVALS.items()})


def _fit(data: str, X: Any, k: int, **settings: Any) -> Job:
    return _with_kmeans(
        "KMeans.fit", data, lambda cls: lambda: cls(k, random_state=0, **settings).fit(X)
    )


def _restarted(data: str, X: Any, k: int) -> Job:
    """Our default fit, beside peers that restart in order to come near its inertia."""
    ours = _fit(data, X, k).ours
    return _fit(f"{data}, the peer with 10 restarts", X, k, n_init=10)._replace(ours=ours)


def _fitted(cls: Any, X: Any, k: int) -> Any:
    centres = gpukmeans.kmeans_plusplus(X, k, random_state=0)[0]
    return cls(k, init=centres, n_init=1, max_iter=2).fit(X)


def _method(name: str, data: str, X: Any, k: int, rows: slice = slice(None)) -> Job:
    given = X if rows == slice(None) else X[rows]
    return _with_kmeans(
        f"KMeans.{name}", data, lambda cls: partial(getattr(_fitted(cls, X, k), name), given)
    )


def _methods(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    yield _fit(size, X, k)
    yield _fit(f"{size}, 20 Lloyd iterations", X, k, init=X[:k], n_init=1, max_iter=20, tol=0)
    yield from (_method(name, size, X, k) for name in ("predict", "transform", "score"))
    ours, theirs = (_fitted(cls, X, k) for cls in (gpukmeans.KMeans, sklearn.cluster.KMeans))
    for method in "fit_predict", "fit_transform":
        job = partial(_fit_new, "KMeans", X, k, method=method)
        if size == "medium":
            yield _both(f"KMeans.{method}", size, job, gpukmeans, sklearn.cluster)
    distances = {"scikit-learn": lambda: theirs.transform(X).min(axis=1)}
    yield Job("KMeans.anomaly_scores", size, partial(ours.anomaly_scores, X), distances)
    search = NearestNeighbors(n_neighbors=2, algorithm="brute").fit(theirs.cluster_centers_)
    peer = {"NearestNeighbors": partial(search.kneighbors, X)}
    yield Job("KMeans.nearest_centers", size, partial(ours.nearest_centers, X, 2), peer)
    peer = {"transform, argpartition": lambda: theirs.transform(X).argpartition(5, axis=0)[:5]}
    yield Job("KMeans.exemplars", size, partial(ours.exemplars, X), peer)
    for name in "k_means", "kmeans_plusplus":
        job = partial(lambda name, library: getattr(library, name)(X, k, random_state=0), name)
        yield _both(name, size, job, gpukmeans, sklearn.cluster)
    if size == "tiny":
        yield _method("predict", "one row", X, k, slice(1))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.npz"
            yield Job(
                "save, load",
                size,
                lambda: (ours.save(path, overwrite=True), gpukmeans.load(path)),
                {},
            )


def _fit_new(name: str, X: np.ndarray, k: int, library: Any, method: str = "fit") -> Any:
    return getattr(getattr(library, name)(k, random_state=0), method)(X)


def _family(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    def fit(name: str, library: Any, method: str = "fit") -> Any:
        return _fit_new(name, X, k, library, method)

    libraries = gpukmeans, sklearn.cluster
    for name in "MiniBatchKMeans", "BisectingKMeans":
        yield _both(f"{name}.fit", size, partial(fit, name), *libraries)
    start = partial(fit, "MiniBatchKMeans", method="partial_fit")
    yield _both("MiniBatchKMeans.partial_fit", f"{size}, first batch", start, *libraries)
    step = methodcaller("partial_fit", X)
    yield _both("MiniBatchKMeans.partial_fit", f"{size}, later batch", step, *map(start, libraries))
    ours, theirs = fit("SphericalKMeans", gpukmeans), start(sklearn.cluster)
    for name in "partial_fit", "transform":
        job = partial(lambda name: getattr(theirs, name)(normalize(X)), name)
        peer = {"normalize, MiniBatchKMeans": job}
        yield Job(f"SphericalKMeans.{name}", size, partial(getattr(ours, name), X), peer)
    yield Job("KMedians.fit", size, partial(fit, "KMedians", gpukmeans), {})
    landmarks = Nystroem(n_components=min(len(X), 512), random_state=0)  # as many as ours
    steps = {"SphericalKMeans": Normalizer(), "KernelKMeans": landmarks}
    for name, first in steps.items():
        pipeline = make_pipeline(first, sklearn.cluster.KMeans(k, random_state=0))
        peer = {f"{type(first).__name__}, KMeans": partial(pipeline.fit, X)}
        if size != "large" or name != "KernelKMeans":
            yield Job(f"{name}.fit", size, partial(fit, name, gpukmeans), peer)
        if size == "medium":
            peer = {label: partial(pipeline.fit(X).predict, X) for label in peer}
            yield Job(f"{name}.predict", size, partial(fit(name, gpukmeans).predict, X), peer)
    if size == "medium":
        job = methodcaller("predict", X)
        trees = (fit("BisectingKMeans", library) for library in libraries)
        yield _both("BisectingKMeans.predict", size, job, *trees)
        medians = fit("KMedians", gpukmeans)
        search = partial(sklearn.metrics.pairwise_distances_argmin, X, medians.cluster_centers_)
        peer = {"pairwise_distances_argmin": partial(search, metric="manhattan")}
        yield Job("KMedians.predict", size, partial(medians.predict, X), peer)


def _options(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    rough = {"MiniBatchKMeans": partial(_fit_new, "MiniBatchKMeans", X, k, sklearn.cluster)}
    for name, value in ("effort", "quick"), ("max_samples", 256 * k):
        fit = gpukmeans.KMeans(k, random_state=0, **{name: value}).fit
        yield Job("KMeans.fit", f"{size}, {name}={value}", partial(fit, X), rough)

    weights = np.linspace(1, 3, X.shape[1])
    ours = gpukmeans.KMeans(k, random_state=0, feature_weights=weights).fit(X)
    theirs = _fitted(sklearn.cluster.KMeans, X * np.sqrt(weights), k)
    peer = {"scaling, scikit-learn": lambda: theirs.predict(X * np.sqrt(weights))}
    yield Job("KMeans.predict", f"{size}, feature_weights", partial(ours.predict, X), peer)

    stack = X.reshape(10, -1, X.shape[1])
    loops = _with_kmeans(
        "k_means", f"{size}, as 10 problems", lambda cls: partial(_each, cls, stack, k)
    )
    yield loops._replace(ours=partial(gpukmeans.k_means, stack, k, random_state=0))

    peer = {}
    if size == "tiny" and find_spec("k_means_constrained"):  # on more rows it takes minutes
        from k_means_constrained import KMeansConstrained

        rival = KMeansConstrained(k, len(X) // k, -(-len(X) // k), random_state=0)
        peer["k-means-constrained"] = partial(rival.fit, X)
    yield Job(
        "BalancedKMeans.fit", size, partial(_fit_new, "BalancedKMeans", X, k, gpukmeans), peer
    )


def _each(cls: Any, stack: np.ndarray, k: int) -> list[Any]:
    return [cls(k, random_state=0).fit(X) for X in stack]


def _evaluation(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    labels = gpukmeans.KMeans(k, random_state=0).fit_predict(X)
    names = ["davies_bouldin_score", "calinski_harabasz_score"]
    for name in names + {"tiny": ["silhouette_score"], "medium": ["silhouette_samples"]}.get(
        size, []
    ):
        job = partial(lambda name, library: getattr(library, name)(X, labels), name)
        yield _both(name, size, job, gpukmeans.metrics, sklearn.metrics)

    def by_silhouette() -> list[float]:
        fits = (sklearn.cluster.KMeans(n, random_state=0).fit_predict(X) for n in range(2, 11))
        return [sklearn.metrics.silhouette_score(X, fit, sample_size=5000) for fit in fits]

    choose = partial(gpukmeans.choose_k, X, random_state=0)
    yield Job("choose_k", size, choose, {"KMeans, silhouette": by_silhouette})


def _tables(size: str, X: np.ndarray, k: int) -> Iterator[Job]:
    frame = pd.DataFrame(X).add_prefix("x")
    pipeline = make_pipeline(StandardScaler(), sklearn.cluster.KMeans(k, random_state=0))
    cluster, peer = partial(gpukmeans.cluster_table, frame, k), "StandardScaler, KMeans"

    def script() -> tuple[Any, ...]:
        """What `cluster_table` reports too: distances, profiles and a silhouette."""
        distances, labels = pipeline.fit_transform(frame).min(axis=1), pipeline[-1].labels_
        silhouette = sklearn.metrics.silhouette_score(X, labels, sample_size=2000)
        return distances, frame.groupby(labels).mean(), silhouette

    yield Job("cluster_table", size, cluster, {f"{peer}, silhouette": script})
    predict = partial(cluster().model.predict, frame)
    yield Job(
        "TableModel.predict", size, predict, {peer: partial(pipeline.fit(frame).predict, frame)}
    )


def _images(size: str) -> Iterator[Job]:
    image, rivals = photo(size), {}
    if find_spec("imagequant"):
        from imagequant import quantize_raw_rgba_bytes

        rgba = image.convert("RGBA").tobytes()
        rivals["libimagequant"] = partial(quantize_raw_rgba_bytes, rgba, *image.size, 0.0, 256)
    yield Job("quantize", size, partial(gpukmeans.quantize, image), rivals)
    if size == "medium":
        yield Job("shared_palette", size, partial(gpukmeans.shared_palette, [image] * 4), {})


def _plots(n: int, d: int, k: int) -> Iterator[Job]:
    X, steps = blobs(n, d, k), []
    model = gpukmeans.KMeans(k, random_state=0, refine=False, callback=steps.append).fit(X)
    choice = gpukmeans.choose_k(X, random_state=0)
    arguments = {"centre_paths": (X, steps), "inertia_curve": (model,)}
    arguments |= dict.fromkeys(["clusters", "silhouette", "profiles"], (X, model))
    arguments |= dict.fromkeys(["elbow", "gap", "silhouette_by_k"], (choice,))
    for name, given in arguments.items():
        yield Job(f"plots.{name}", "medium", partial(_draw, name, *given), {})


def _draw(name: str, *arguments: Any) -> None:
    figure = Figure()
    getattr(gpukmeans.plots, name)(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO())


def _wide(X: np.ndarray, k: int) -> Iterator[Job]:
    data = f"{len(X):,} x {X.shape[1]:,}"
    yield _fit(data, X, k)
    yield from (_method(name, data, X, k) for name in ("predict", "transform"))
    yield _method("predict", f"100 rows of {X.shape[1]:,}", X, k, slice(100))
    models = (_fit_new("MiniBatchKMeans", X, k, it) for it in (gpukmeans, sklearn.cluster))
    step = methodcaller("partial_fit", X[:1024])
    yield _both("MiniBatchKMeans.partial_fit", f"1,024 rows of {X.shape[1]:,}", step, *models)
    job = methodcaller("silhouette_score", X, _fitted(gpukmeans.KMeans, X, k).labels_)
    yield _both("silhouette_score", data, job, gpukmeans.metrics, sklearn.metrics)


def _kinds() -> Iterator[Job]:
    n, d, k = SIZES["large"]
    X, rng = blobs(n, d, k), np.random.default_rng(1)
    forms = {
        "float32": lambda: X.astype(np.float32),
        "uint8": lambda: np.clip(X * 5 + 128, 0, 255).astype(np.uint8),
        "Fortran order": lambda: np.asfortranarray(X),
        "DataFrame": lambda: pd.DataFrame(X).add_prefix("x"),
        "sparse": lambda: scipy.sparse.csr_array(np.where(X[: n // 4] > 8, X[: n // 4], 0)),
    }
    for form, make in forms.items():
        rows = make()
        yield _fit(f"large, {form}", rows, k)
        yield _method("predict", f"large, {form}", rows, k)
    for small in [
        ("Iris, k=8", load_iris().data, 8),
        ("wine, 178 x 13, k=20", load_wine().data, 20),
        ("digits, 1,797 x 64, k=10", load_digits().data, 10),
        ("3,000 x 2, k=20", blobs(3000, 2, 20), 20),
        ("300 x 5,000, k=4", blobs(300, 5000, 4), 4),
    ]:
        yield from (_fit(*small), _restarted(*small))
    rows = blobs(20_000, 16, 26)
    yield _fit("Lloyd on 20,000 x 16", rows, 26, init=rows[:26], n_init=1, max_iter=20, tol=0)
    yield _method("predict", "300,000 x 20, k=12", blobs(300_000, 20, 12), 12)
    yield _fit(
        "far apart, 200,000 x 50, k=10", make_blobs(200_000, 50, centers=10, random_state=1)[0], 10
    )
    yield _fit("no structure, 100,000 x 10, k=30", rng.normal(size=(100_000, 10)), 30)
    yield _fit("large, 500 distinct rows", X[rng.integers(500, size=n)], k)
    yield _fit("large, k=2", X, 2)
    yield _fit("50,000 x 8, k=10,000", X[:50_000, :8].astype(np.float32), 10_000)
