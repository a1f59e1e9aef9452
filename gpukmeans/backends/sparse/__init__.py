"""Blocks of SciPy sparse rows. They run on the CPU, and are never made dense."""


def is_sparse(X: object) -> bool:
    """Asked without importing SciPy."""
    return hasattr(X, "tocsr")
