"""Reading some rows of a CSV file, a block of whole lines at a time."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import pyarrow as pa

from gpukmeans.batch.shard import Columns, TableShard
from gpukmeans.sources.storage import Location
from gpukmeans.tables import delimited, header
from gpukmeans.tables.opening import PACKING_ERRORS, is_packed, unpacked
from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.table import Table
from gpukmeans.text import guess_encoding

_BLOCK_BYTES = 1 << 22
_LONGEST_ROW_BYTES = 1 << 26


class TextShard(TableShard):
    """Opening it reads it through, to count its rows and to find where its blocks start."""

    def __init__(self, location: Location, reading: ReadOptions) -> None:
        super().__init__(location)
        self._reading, self._last = reading, -1
        with self._unpacked() as stream:
            head = stream.read(_BLOCK_BYTES)
        if not head:
            return
        encoding = reading.encoding or guess_encoding(head, str(location), len(head) < _BLOCK_BYTES)
        self._encoding = "utf-8" if encoding == "ascii" else encoding
        self._offsets, entries, lines, n_bytes = [0], [], 0, 0
        for index, (block, later) in enumerate(pairwise(chain(self._blocks(), [b""]))):
            if not later:
                self._last = index
            rows = self._parse(index, block, lines)
            entries.append(self.n_rows)
            self._offsets.append(self._offsets[-1] + len(block))
            self.n_rows, n_bytes = self.n_rows + len(rows), n_bytes + rows.nbytes
            lines += block.count(b"\n") or block.count(b"\r")
        self._is_seekable = self._encoding == "utf-8" and not is_packed(location.name)
        self.entries = entries if self._is_seekable else [0]
        self.row_bytes = n_bytes // max(self.n_rows, 1) + 1

    def _batches(self, entry: int, columns: Columns) -> Iterator[pa.Table]:
        ranges = pairwise(self._offsets[entry:])
        blocks = (self.location.read([it])[0] for it in ranges)
        for index, block in enumerate(blocks if self._is_seekable else self._blocks(), entry):
            yield self._parse(index, block, 0)

    def _parse(self, index: int, block: bytes, lines_before: int) -> pa.Table:
        name, reading = str(self.location), self._reading
        reading = reading if index == self._last else replace(reading, skip_footer=None)
        if index:
            first = Table(name, pa.Table.from_batches([], self.schema), dialect=self.dialect)
            return delimited.parse_more(block, first, reading, lines_before)
        text, dialect = delimited.decode(block, name, "utf-8")
        try:
            dialect = dialect._replace(encoding=self._encoding)
            table = delimited.parse(text, name, dialect, reading, lambda: text)
        except ValueError as error:
            if index == self._last and isinstance(error.__cause__, header.NoRowsError):
                return pa.table({})
            raise
        assert isinstance(table.data, pa.Table)
        self.dialect, self.schema = table.dialect, table.data.schema
        self.row_cells, self.notes = len(self.schema), [delimited.describe(table.dialect)]
        self.notes += [it for it in table.notes if "above the table" in it or "No header" in it]
        return table.data

    def _blocks(self) -> Iterator[bytes]:
        """The text as UTF-8, cut between rows. A short last block joins the one before."""
        rest, whole_rows = b"", None
        for piece, later in pairwise(chain(self._pieces(), [b""])):
            rest += piece
            if len(later) < _BLOCK_BYTES // 2:
                continue
            whole_rows = whole_rows or self._whole_rows(rest)
            if b'"' in rest and (found := whole_rows.match(rest)):
                end = found.end()
            else:
                end = rest.rfind(b"\n") + 1 or rest.rfind(b"\r") + 1
            # A quote that never closes is left for the parser to name.
            if end := end or len(rest) * (len(rest) > _LONGEST_ROW_BYTES):
                yield rest[:end]
                rest = rest[end:]
        yield rest

    def _whole_rows(self, head: bytes) -> re.Pattern[bytes]:
        """A quote opens a cell only at its start, and a line break in there ends no row."""
        reading, head = self._reading, head.removeprefix(codecs.BOM_UTF8)
        delimiter = reading.delimiter or header.guess_delimiter(head, reading.skip_rows or 0)
        stray = rf'(?<=[^{re.escape(delimiter)}\r\n])"'
        row = rf'(?:[^"\r\n]++|{stray}|"(?:[^"]++|"")*+")*+(?:\r?\n|\r(?!\Z))'
        return re.compile(f"(?:{row})*+".encode())

    def _pieces(self) -> Iterator[bytes]:
        with self._unpacked() as stream:
            text = io.TextIOWrapper(stream, self._encoding, newline="")
            try:
                while piece := text.read(_BLOCK_BYTES):
                    yield piece.encode()
            except UnicodeError:
                raise ValueError(
                    f"{self.location} is not {self._encoding} text throughout. Pass --encoding."
                ) from None

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        with (
            self.location.open(self.size) as file,
            self._damage("text", *PACKING_ERRORS),
            unpacked(io.BufferedReader(file, _BLOCK_BYTES), str(self.location)) as stream,  # type: ignore[type-var]
        ):
            yield stream
