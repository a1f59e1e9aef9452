"""The classes that a `TableModel` pickled by version 0.1.0 names. `TableModel` migrates them."""

from types import SimpleNamespace

Recipe = Ingredient = SimpleNamespace
