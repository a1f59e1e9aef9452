"""Manhattan distances on the CPU."""

from numpy import ndarray

from gpukmeans.backends.cpu.cross import PANEL
from gpukmeans.backends.cpu.jit import kernel
from gpukmeans.backends.cpu.simd import magnitude, splat
from gpukmeans.backends.cpu.simd_memory import item, load, store_first


@kernel
def fill_table(X: ndarray, panels: ndarray, out: ndarray) -> None:
    """Centres lie across the lanes, so each distance is added up in feature order."""
    (n, d), k = X.shape, out.shape[1]
    for panel in range(len(panels)):
        for row in range(n):
            totals = splat(0.0, PANEL)
            for feature in range(d):
                column = load(panels, (panel * d + feature) * PANEL, PANEL)
                totals += magnitude(column - item(X, row * d + feature))
            store_first(out, row * k + panel * PANEL, totals, k - panel * PANEL)
