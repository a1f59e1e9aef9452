"""Which files of a folder, or of a pattern, are shards, and in what order."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.storage import Location
from gpukmeans.tables.typed import whole_numbers

_FORMATS = {
    "npy": re.compile(r"\.npy$", re.IGNORECASE),
    "parquet": re.compile(r"\.(parquet|pq)$", re.IGNORECASE),
    "text": re.compile(r"\.[ct]sv(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE),
}
_BOOKKEEPING = re.compile(r"(^|/)[._]|_\$folder\$$")
"""As in Spark and Arrow."""
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_TABLE_LOGS = {"_delta_log": "", ".hoodie": "", "metadata": ".metadata.json"}
"""The folder, and how its files end, in Delta Lake, Hudi and Iceberg."""


class Listing(NamedTuple):
    format: str
    """"npy", "parquet" or "text"."""
    location: Location
    """As it was given."""
    folder: Location
    names: list[str]
    """Of the shards below the folder, with a slash between folders on every system."""
    others: list[str]
    """Of the files that are neither shards nor bookkeeping."""
    is_one_file: bool = False

    @property
    def shards(self) -> list[Location]:
        return [self.folder / name for name in self.names]

    def refuse_output(self, place: Location) -> None:
        """A file that the next run would take for a shard, or that is in the way of one."""
        name = None if self.is_one_file else self.folder.name_of(place)
        if name and _matches(name, _split(self.location)[1]) and not _BOOKKEEPING.search(name):
            raise ValueError(f"{place} is within the input. Choose another output.")


def list_shards(location: Location) -> Listing:
    """A single file of no known format counts as text."""
    if not location.is_pattern() and location.is_file():
        format = found if (found := _format(location)) in _FORMATS else "text"
        return Listing(format, location, location.parent, [location.name], [], True)
    folder, patterns = _split(location)
    names = sorted(_walk(folder, patterns), key=_in_natural_order)
    kinds = parallel_imap(_format, [folder / it for it in names], folder.requests_at_once)
    formats = {name: it for name, it in zip(names, kinds, strict=True) if it != "marker"}
    present = [it for it in _FORMATS if it in formats.values()]
    if not present:
        raise ValueError(f"{location} holds no .npy, Parquet or CSV files.")
    if present[:2] == ["npy", "parquet"]:
        raise ValueError(f"{location} holds both Parquet and .npy files. Choose with a pattern.")
    shards = [name for name, it in formats.items() if it == present[0]]
    _refuse_logs(folder, folder / shards[0])
    others = [name for name, it in formats.items() if it != present[0]]
    return Listing(present[0], location, folder, shards, others)


def folder_values(names: list[str]) -> list[dict[str, pa.Scalar]]:
    """For each shard, the columns that Hive and Spark keep in its folders' names, as in day=7."""
    found = [
        {unquote(column): unquote(it) for column, it in re.findall(r"([^/=]+)=([^/]*)/", name)}
        for name in names
    ]
    values: list[dict[str, pa.Scalar]] = [{} for _ in names]
    for column in dict.fromkeys(column for it in found for column in it):
        texts = [None if (text := it.get(column)) == _NO_VALUE else text for it in found]
        cells = pa.chunked_array([texts], pa.string())
        for own, given, value in zip(values, found, whole_numbers(cells) or cells, strict=True):
            own |= {column: value} if column in given else {}
    return values


def _format(file: Location) -> str | None:
    for name, pattern in _FORMATS.items():
        if pattern.search(file.name):
            return name
    if not file.stamp()[0]:
        return "marker"
    # Hive and Athena write Parquet without an extension.
    return "parquet" if "." not in file.name and file.read([(0, 4)]) == [b"PAR1"] else None


def _split(location: Location) -> tuple[Location, list[str]]:
    """The folder before the first wildcard, and a pattern for each level below it."""
    folder, patterns = location, list[str]()
    while folder.is_pattern() and folder.parent != folder:
        folder, patterns = folder.parent, [folder.name.replace("[", "[[]"), *patterns]
    return folder, patterns or ["**"]


def _matches(name: str, patterns: list[str]) -> bool:
    return bool(_regex("/".join(patterns)).match(name))


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate(pattern))


def _walk(root: Location, patterns: list[str]) -> Iterator[str]:
    """Not fsspec's `glob`, which skips a folder that is linked or fails to list, and its rows."""
    level, seen, depth = {"": root}, dict[object, Location](), 0
    while level:
        for folder in level.values():
            if (first := seen.setdefault(folder.identity(), folder)) != folder:
                raise ValueError(f"{folder} and {first} are one folder, whose rows would repeat.")
        listed = parallel_imap(lambda it: it.children(), [*level.values()], root.requests_at_once)
        above, level, depth = level, {}, depth + 1
        for prefix, children in zip(above, listed, strict=True):
            for name, is_folder in children:
                if _BOOKKEEPING.search(name := prefix + name):
                    continue
                if not is_folder:
                    yield from [name] * _matches(name, patterns)
                elif "**" in patterns[:depth] or (
                    depth < len(patterns) and _matches(name, patterns[:depth])
                ):
                    level[f"{name}/"] = root / name


def _refuse_logs(folder: Location, shard: Location) -> None:
    """A log lies around the shards, even above the folder if that is a partition's."""
    root, is_below = shard.parent, True
    while True:
        for log, ending in _TABLE_LOGS.items():
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if any(name.endswith(ending) for name, _ in (root / log).children()):
                    raise ValueError(
                        f"{root / log} is the log of a Delta Lake, Hudi or Iceberg table, whose "
                        "folder also holds deleted and outdated rows. Export the table to plain "
                        "Parquet first."
                    )
        is_below = is_below and root != folder
        if not (is_below or "=" in root.name or root.name == "data"):
            return
        root = root.parent


def _in_natural_order(name: str) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    words = re.split(r"([0-9]+)", name)
    return [int(word) if at % 2 else word for at, word in enumerate(words)], name
