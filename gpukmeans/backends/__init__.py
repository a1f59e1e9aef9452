"""How one block of rows is computed. The seam is in `protocol`; `select` picks a backend."""
