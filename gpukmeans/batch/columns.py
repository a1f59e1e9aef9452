"""Keeping a batch job's columns, and its models, in step with those of the table commands."""

from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.algorithms.model import Model
from gpukmeans.model_file import Saved
from gpukmeans.sources.dataset import Dataset
from gpukmeans.sources.listing import list_shards
from gpukmeans.sources.shard import Layout
from gpukmeans.sources.storage import Location

if TYPE_CHECKING:
    from gpukmeans.tables.scaling import Scaler


def check_unscaled(data: Dataset, scale: str) -> None:
    """The table commands would z-score single columns and leave IDs out. A batch job must not
    differ from them unasked."""
    if scale not in ("auto", "none"):
        raise ValueError(f"A batch job does not scale: --scale must be none, not {scale}.")
    singles = [column.name for column in data.layout.columns if column.width is None]
    if singles and scale == "auto":
        raise ValueError(
            f"{data.location}: a batch job neither scales columns nor spots IDs. Pass --scale none "
            f"to cluster {', '.join(singles)} as they are, or choose with --columns or --exclude."
        )


def saved_with_columns(model: Model, layout: Layout) -> Saved:
    if not layout.columns:
        return Saved(model)
    from gpukmeans.tables.preprocessor import Preprocessor
    from gpukmeans.tables.scaling import Scaler
    from gpukmeans.tables.values import Column

    ingredients = [
        Column(name, "vector" if width else "number", width or 1) for name, width in layout.columns
    ]
    recipe = Preprocessor(ingredients, Scaler.identity(layout.n_features))
    return Saved(model, recipe.features, recipe.to_dict() | {"has_medians": False})


def open_for(saved: Saved, name: object, origin: Location) -> tuple[Dataset, "Scaler | None"]:
    """The rows with the model's columns, and how to scale them if it does."""
    from gpukmeans.tables.model import TableModel

    recipe = TableModel.from_saved(saved, name).preprocessor
    is_special = any(it.kind == "category" or it.unit or it.missing_code for it in recipe.columns)
    if is_special or recipe.na_values or recipe.scales_rows:
        raise ValueError(
            f"{name} has categories, units or --na-values: no batch job applies those."
        )
    is_vector = [it.kind for it in recipe.columns] == ["vector"]
    names = [it.name for it in recipe.columns]
    is_array = is_vector and (names == ["array"] or list_shards(origin).format == "npy")
    data = Dataset(origin, () if is_array else names)
    vectors = [column.name for column in data.layout.columns if column.width]
    if is_array and len(vectors) == 1 < len(data.layout.columns):
        data = Dataset(origin, vectors)  # the other numbers are IDs and the like
    widths = [column.width or 1 for column in data.layout.columns] or [data.layout.n_features]
    if widths != (expected := [it.width for it in recipe.columns]):
        wanted = ", ".join(f"{name}[{width}]" for name, width in zip(names, expected, strict=True))
        raise ValueError(f"{origin} has {data.layout}, but the model needs {wanted}.")
    # Gaps stay NaN, to be refused: filling them would go unreported.
    scaling = recipe.scaler._replace(fill=np.full(data.layout.n_features, np.nan))
    return data, None if scaling.is_identity else scaling
