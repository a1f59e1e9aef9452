import pytest


@pytest.fixture
def backend(backend, monkeypatch):
    """The metrics, `choose_k` and the plots use the backend under test too."""
    for module in ("inputs", "dispersion"):
        monkeypatch.setattr(f"gpukmeans.metrics.{module}.select_backend", lambda *_: backend)
    return backend
