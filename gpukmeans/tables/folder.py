"""The output folder: what it may hold already, and the order in which its files appear."""

import errno
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from gpukmeans.files import check_writable
from gpukmeans.parallel import parallel_imap
from gpukmeans.sources.storage import Local, Location
from gpukmeans.tables.writing import SUFFIXES

CHECKPOINT, MODEL, REPORT, SUMMARY = "checkpoint.npz", "model.npz", "report.html", "summary.json"
LABELS, SHARDS = "labels.npy", "labels"

_SHARD = re.compile(r"part-\d{5,}\.parquet")


@dataclass
class Folder:
    place: Location
    overwrite: bool
    has_report: bool = False
    written: list[str] = field(default_factory=list)
    """The files of the run that has finished here."""

    def __post_init__(self) -> None:
        if self.place.is_file():
            raise NotADirectoryError(errno.ENOTDIR, "Not a folder", str(self.place))

    def __truediv__(self, name: str) -> Location:
        return self.place / name

    def check_free(self, names: Sequence[str]) -> None:
        """Shards of an earlier run take their folder, as they would be read with the new ones."""
        single = [name for name in names if not _SHARD.search(name)]
        if shard := next(filter(_SHARD.search, names), None):
            folder = (self / shard).parent
            check_free([folder / name for name in _shards_in(folder)], self.overwrite)
        check_free([self / name for name in single], self.overwrite)

    def check_not_inputs(self, names: Sequence[str], inputs: Sequence[Location]) -> None:
        """Nor may an input be among the earlier shards, which are removed."""
        earlier = [f"{SHARDS}/{name}" for name in _shards_in(self / SHARDS)]
        check_not_inputs([self / name for name in [*names, *earlier]], inputs)

    def sizes(self, names: Sequence[str]) -> dict[str, int]:
        """Of those that exist."""

        def size(name: str) -> int | None:
            with suppress(FileNotFoundError):
                return (self / name).stamp()[0]
            return None

        found = zip(names, parallel_imap(size, names, self.place.requests_at_once), strict=True)
        return {name: size for name, size in found if size is not None}

    def finish(self, rows: list[str], contents: dict[str, bytes]) -> None:
        """Write the other files, in order, once those of the labelled `rows` are there."""
        if shards := [name.rpartition("/")[2] for name in rows if _SHARD.search(name)]:
            remove_other_shards(self / SHARDS, shards)
        for name, data in contents.items():
            with (self / name).write() as file:
                file.write(data)
        self.written = [*rows, *contents]

    def leftovers(self) -> list[Location]:
        """What looks like part of the finished run, but is an earlier one's."""
        own = {name.partition("/")[0] for name in self.written}
        others = {REPORT, SHARDS, *(f"labels{suffix}" for suffix in SUFFIXES)} - own
        with suppress(OSError):  # the results are written, whether or not they can be listed
            return [self / name for name, _ in sorted(self.place.children()) if name in others]
        return []

    def tidy(self) -> None:
        for folder in self.place, self / SHARDS:
            folder.tidy()


def check_free(places: Iterable[Location], overwrite: bool) -> None:
    for place in places:
        if isinstance(place, Local):
            check_writable(place.path, overwrite)
        elif not overwrite and place.is_file():
            raise FileExistsError(errno.EEXIST, "File exists", str(place))


def check_not_inputs(places: Iterable[Location], inputs: Sequence[Location]) -> None:
    """Also through a link."""

    def identity(place: Location) -> object:
        with suppress(FileNotFoundError, NotADirectoryError):
            return place.identity()
        return object()

    taken = set(map(identity, inputs))
    for place in places:
        if identity(place) in taken:
            raise ValueError(f"{place} is an input, and is never replaced. Choose another output.")


def remove_other_shards(folder: Location, own: Sequence[str]) -> None:
    for name in {*_shards_in(folder)} - {*own}:
        (folder / name).remove()


def _shards_in(folder: Location) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(name for name, _ in folder.children() if _SHARD.fullmatch(name))
    return []
