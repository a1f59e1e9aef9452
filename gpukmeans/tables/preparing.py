"""From a table to the features that are clustered, by a new recipe or a saved one."""

from dataclasses import dataclass, replace

import numpy as np

from gpukmeans.sources.checks import LARGEST_WEIGHT
from gpukmeans.tables import columns, gaps, parallel
from gpukmeans.tables.columns import Decision
from gpukmeans.tables.numbers import NumberReader, is_vector
from gpukmeans.tables.options import Preparing, Reading
from gpukmeans.tables.recipe import Recipe, Values, assemble, category_values, number_values
from gpukmeans.tables.scaling import Scaling
from gpukmeans.tables.table import Table, placeholder
from gpukmeans.tables.totals import refuse_totals
from gpukmeans.tables.wording import counted


@dataclass
class Prepared:
    table: Table
    recipe: Recipe
    decisions: list[Decision]
    X: np.ndarray
    """The features of the kept rows."""
    kept: np.ndarray | None
    """Their indices in the table. None if all are kept."""
    filled: list[np.ndarray]
    """For each ingredient, the rows of X in which a gap was filled."""
    notes: list[str]
    weights: np.ndarray | None = None

    def sample(self, size: int, seed: int) -> np.ndarray:
        """Sorted indices of up to `size` rows of X, drawn evenly."""
        n = len(self.X)
        return np.sort(np.random.default_rng(seed).choice(n, min(size, n), replace=False))

    def spread(self, values: np.ndarray, absent: float) -> np.ndarray:
        """A value for each row of X as one for each row of the table."""
        if self.kept is None:
            return values
        result = np.full(len(self.table), absent, values.dtype)
        result[self.kept] = values
        return result


def prepare(table: Table, reading: Reading, preparing: Preparing) -> Prepared:
    """Decide on the columns, and find their medians and scales."""
    reader = NumberReader(table, reading)
    numbers = reader.read_all(columns.candidates(table, preparing))
    refuse_totals(table, numbers, reading.skip_footer)
    decisions = columns.decide(reader, numbers, preparing)

    parts, weights = [], None
    for column, decision in enumerate(decisions):
        if decision.role == "category":
            parts.append(category_values(reader, column))
        elif decision.is_feature:
            parts.append(number_values(reader, column, numbers[column]))
        elif decision.role == "weights":
            weights = _weights(table, number_values(reader, column, numbers[column]))
    kept = gaps.kept_rows(table, parts, preparing.missing)
    _check_size(table, parts, reading)

    def method(part: Values) -> str:
        if preparing.scale != "auto":
            return preparing.scale
        return "none" if part.ingredient.kind == "vector" else "z-score"

    def scale(part: Values) -> Scaling:
        if part.ingredient.kind == "category":
            return Scaling.identity(part.ingredient.width)
        if len(part.gaps) == len(table) and np.isnan(part.data).all(axis=0).any():
            raise table.error("there is no value to fill its gaps with.", column=part.column)
        data = part.data if kept is None else part.data[kept]
        return Scaling.fit(data, method(part), bool(len(part.gaps)))

    scaling = Scaling.join(list(parallel.each(scale, parts, len(table))))
    for part in parts:
        found = numbers.get(part.column)
        reason = _describe(part, method(part), bool(found and found.mark == ","))
        decisions[part.column] = replace(decisions[part.column], reason=reason, gaps=len(part.gaps))
    ingredients, gap_words = [part.ingredient for part in parts], list(reading.na_values)
    recipe = Recipe(ingredients, scaling, preparing.missing, gap_words, _unnamed_width(table))
    prepared = _finish(table, recipe, decisions, parts, kept)
    prepared.weights = weights if weights is None or kept is None else weights[kept]
    return prepared


def prepare_again(table: Table, reading: Reading, recipe: Recipe, missing: str) -> Prepared:
    """Follow a saved recipe. Columns are found by name."""
    reader = NumberReader(
        table, replace(reading, na_values=[*recipe.na_values, *reading.na_values])
    )
    if recipe.unnamed_width not in (None, len(table.names)):
        raise table.error(
            f"it has {counted(len(table.names), 'column')}. The model's had no names, so they "
            f"are matched by position, and it needs {recipe.unnamed_width}."
        )
    lone_vector = [it.kind for it in recipe.ingredients] == ["vector"]
    is_array = isinstance(table.data, np.ndarray)
    if is_array and not lone_vector:
        raise table.error("the model needs named columns: give it a file or a data frame.")
    notes = []
    if is_array:
        places = [0]
    elif lone_vector and recipe.ingredients[0].name == "array" and "array" not in table.names:
        places = [_only_vector(table, recipe.ingredients[0].width)]
        notes.append(f"The model's columns have no names: used {table.names[places[0]]}.")
    else:
        places = [table.find(it.name) for it in recipe.ingredients]
    wanted = list(zip(places, recipe.ingredients, strict=True))
    numbers = reader.read_all(column for column, it in wanted if it.kind != "category")
    refuse_totals(table, numbers, reading.skip_footer)

    parts = []
    for column, ingredient in wanted:
        if ingredient.kind == "category":
            parts.append(category_values(reader, column, ingredient.categories))
            if new := int(np.sum(parts[-1].data < 0)):
                notes.append(f"{ingredient.name}: {counted(new, 'row')} of no known category.")
            continue
        parts.append(number_values(reader, column, numbers[column]))
        found = parts[-1].ingredient
        if found.width != ingredient.width:
            message = f"{counted(found.width, 'value')} a row; the model has {ingredient.width}."
            raise table.error(message, column=column)
        if found.unit != ingredient.unit and len(parts[-1].gaps) < len(table):
            units = f"in {found.unit or 'no unit'}, the model's in {ingredient.unit or 'no unit'}."
            # A workbook stores 12% as 0.12.
            if (found.unit and ingredient.unit) or "%" in (found.unit, ingredient.unit):
                raise table.error(f"its numbers are {units}", column=column)
            notes.append(f"{ingredient.name}: the numbers are {units}")
    kept = gaps.kept_rows(table, parts, missing)
    prepared = _finish(table, recipe, [], parts, kept)
    prepared.notes += notes
    return prepared


def _only_vector(table: Table, width: int) -> int:
    """The column for a model that was fitted on an array."""
    found = [at for at in range(len(table.names)) if is_vector(table.cells(at).type)]
    if len(found) != 1:
        raise table.error(
            f"the model was fitted on an array of {counted(width, 'column')} without names. "
            "Give it a .npy file, or a table with exactly one list column."
        )
    return found[0]


def _finish(
    table: Table,
    recipe: Recipe,
    decisions: list[Decision],
    parts: list[Values],
    kept: np.ndarray | None,
) -> Prepared:
    notes = [*table.notes, *gaps.describe(table, parts, kept)]
    filled = [part.gaps if kept is None else part.gaps[:0] for part in parts]
    X = assemble(parts, recipe.scaling, kept)
    return Prepared(table, recipe, decisions, X, kept, filled, notes)


def _weights(table: Table, part: Values) -> np.ndarray:
    if part.ingredient.kind == "vector":
        raise table.error("weights must be single numbers.", column=part.column)
    weights = part.data[:, 0]
    for row in np.flatnonzero(~((weights >= 0) & (weights <= LARGEST_WEIGHT)))[:1]:
        message = f"a weight must be from 0 to {LARGEST_WEIGHT:g}, not "
        raise table.error(f"{message}{table.cell(row, part.column)!r}.", row, part.column)
    if not weights.any():
        raise table.error("every weight is zero.", column=part.column)
    return weights


def _check_size(table: Table, parts: list[Values], reading: Reading) -> None:
    """One-hot features can be hundreds of times the size of the file."""
    width = sum(part.ingredient.width for part in parts if part.ingredient.kind == "category")
    if (size := 8 * width * len(table) / 1e9) > reading.max_gigabytes:
        raise table.error(
            f"--one-hot needs {size:.3g} GB. If that is there, raise --max-gigabytes."
        )


def _describe(part: Values, method: str, has_comma: bool) -> str:
    ingredient = part.ingredient
    if ingredient.kind == "category":
        return f"one-hot, {counted(ingredient.width, 'value')}"
    facts = [
        "not scaled" if method == "none" else method,
        ingredient.kind == "vector" and counted(ingredient.width, "value"),
        has_comma and "decimal comma",
        ingredient.unit and f"in {ingredient.unit}",
    ]
    return ", ".join(fact for fact in facts if fact)


def _unnamed_width(table: Table) -> int | None:
    is_unnamed = all(name == placeholder(index) for index, name in enumerate(table.names))
    return len(table.names) if is_unnamed else None
