"""SciPy sparse rows on the CPU. They are never made dense."""


def is_sparse(X: object) -> bool:
    """Asked without importing SciPy."""
    return hasattr(X, "tocsr")
