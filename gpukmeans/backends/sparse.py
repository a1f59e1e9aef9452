"""Telling SciPy's sparse matrices from arrays."""


def is_sparse(X: object) -> bool:
    """Asked without importing SciPy."""
    return hasattr(X, "tocsr")
