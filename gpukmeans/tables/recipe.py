"""The recipe that turns a table's cells into features: found once, saved, and applied again."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gpukmeans.sources.checks import LARGEST_VALUE
from gpukmeans.tables import arrow, parallel
from gpukmeans.tables.numbers import NumberReader, Numbers
from gpukmeans.tables.scaling import Scaling

CATEGORY_LIMIT = 1000


@dataclass(frozen=True)
class Ingredient:
    """A column that gives one feature, or one for each category or each entry of a vector."""

    name: str
    kind: str
    """"number", "vector" or "category"."""
    width: int = 1
    unit: str = ""
    categories: list[str] | None = None

    @property
    def features(self) -> list[str]:
        if self.categories is not None:
            return [f"{self.name}={category or '(gap)'}" for category in self.categories]
        if self.kind == "vector":
            return [f"{self.name}[{index}]" for index in range(self.width)]
        return [self.name]


@dataclass(frozen=True)
class Recipe:
    ingredients: list[Ingredient]
    scaling: Scaling
    missing: str
    na_values: list[str]
    unnamed_width: int | None
    """The number of columns, if they had no names and so are matched by position."""

    @property
    def features(self) -> list[str]:
        return [name for ingredient in self.ingredients for name in ingredient.features]

    def to_dict(self) -> dict[str, Any]:
        ingredients = list(map(vars, self.ingredients))
        return vars(self) | {"ingredients": ingredients, "scaling": self.scaling._asdict()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Recipe":
        ingredients = [Ingredient(**fields) for fields in saved["ingredients"]]
        scaling = Scaling(**saved["scaling"])
        rest = saved["missing"], saved["na_values"], saved["unnamed_width"]
        recipe = cls(ingredients, scaling, *rest)
        shape = (len(recipe.features),)
        is_sound = all(part.shape == shape and np.isfinite(part).all() for part in scaling)
        if not (is_sound and scaling.log.dtype == bool and (scaling.scale > 0).all()):
            raise ValueError("its scaling does not fit its columns")
        return recipe


@dataclass
class Values:
    """An ingredient's cells, read but not yet scaled."""

    ingredient: Ingredient
    column: int
    data: np.ndarray
    """(n, width) numbers with NaN at gaps, or (n,) indices of categories, -1 for a new one."""
    gaps: np.ndarray
    """The rows that have a gap."""

    def block(self, rows: slice | np.ndarray) -> np.ndarray:
        if self.ingredient.kind == "category":
            return self.data[rows, None] == np.arange(self.ingredient.width)
        return self.data[rows]


def number_values(reader: NumberReader, column: int, found: Numbers | None) -> Values:
    table = reader.table
    found = reader.require(column, found)
    data = found.values.reshape(len(table), -1)
    gaps = np.empty(0, np.intp)
    if not -LARGEST_VALUE <= float(data.min()) <= float(data.max()) <= LARGEST_VALUE:

        def look(rows: slice) -> np.ndarray:
            block = data[rows].astype(np.float64, copy=False)
            for row, entry in np.argwhere(np.abs(block) > LARGEST_VALUE)[:1]:
                what = f"{block[row, entry]:g}" + (f" at index {entry}" * (found.values.ndim - 1))
                message = f"{what} is too large. Correct it, or call it a gap with --na-values."
                raise table.error(message, rows.start + row, column)
            return rows.start + np.flatnonzero(np.isnan(block).any(axis=1))

        gaps = np.concatenate([*parallel.each_block(look, *data.shape)])
    kind = "vector" if found.values.ndim == 2 else "number"
    ingredient = Ingredient(table.names[column], kind, data.shape[1], found.unit)
    return Values(ingredient, column, data, gaps)


def category_values(reader: NumberReader, column: int, known: list[str] | None = None) -> Values:
    """Spellings of one key are one category. So are the gaps."""
    table = reader.table
    cells = pc.coalesce(reader.words(column), arrow.text(""))
    distinct = pc.unique(cells)
    spellings = [unicodedata.normalize("NFKC", word) for word in distinct.to_pylist()]
    if known is None:
        first_spellings = {_key(word): word for word in reversed(spellings)}
        known = [first_spellings[key] for key in sorted(first_spellings)]
        if len(known) > CATEGORY_LIMIT:
            message = f"{len(known):,} categories are too many for --one-hot: the limit is "
            raise table.error(f"{message}{CATEGORY_LIMIT:,}.", column=column)
    positions = {_key(word): index for index, word in enumerate(known)}
    codes = np.array([positions.get(_key(word), -1) for word in spellings])
    data = codes[arrow.to_numpy(pc.index_in(cells, value_set=distinct))]
    ingredient = Ingredient(table.names[column], "category", len(known), categories=known)
    return Values(ingredient, column, data, np.empty(0, np.intp))


def _key(category: str) -> str:
    """pandas writes the code 1 as 1.0 once its column has a gap."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", category.casefold())


def assemble(parts: list[Values], scaling: Scaling, kept: np.ndarray | None) -> np.ndarray:
    """The features of the `kept` rows, or of all. Vectors that need no change are not copied."""
    first = parts[0]
    is_ready = len(parts) == 1 and first.ingredient.kind == "vector" and not len(first.gaps)
    if is_ready and kept is None and scaling.is_identity:
        return first.data
    X = np.empty((len(first.data if kept is None else kept), len(scaling.fill)))

    def fill(rows: slice) -> None:
        blocks = [part.block(rows if kept is None else kept[rows]).T for part in parts]
        # Scaled as columns, where each is contiguous; transposed once, inside the cache.
        X[rows] = scaling.apply(np.concatenate(blocks, dtype=np.float64).T)

    list(parallel.each_block(fill, *X.shape))
    return X
