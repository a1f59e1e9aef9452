"""Text that is read in blocks gives the cells that it gives when read whole."""

import pyarrow as pa
import pytest

from gpukmeans.tables.options import ReadOptions
from gpukmeans.tables.reading import read_table
from tests.batch.jobs import open_dataset

LINES = ["name,x,y", *(f"Müller née {at},{at}.5,{at % 7}" for at in range(400))]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("gpukmeans.batch.text._BLOCK_BYTES", 1001)


def cells(path, **reading):
    chunks = open_dataset(path, **reading).chunks(37)
    found = {index: chunks[index].read().data for index in [3, 0, 9, *range(len(chunks))]}
    return pa.concat_tables(found[index] for index in range(len(chunks)))


@pytest.mark.parametrize(
    ("text", "encoding", "reading"),
    [
        ("\r\n".join(LINES), "utf-8", {}),
        ("\r".join(LINES), "utf-8-sig", {}),
        ("\n\n".join(["Export", *LINES]).replace(",", ";"), "utf-16", {}),
        (",\n".join([*LINES, ""]), "cp1252", {"encoding": "cp1252"}),
        ("\n".join([*LINES[1:], "Total", "by us"]), "utf-8", {"skip_footer": 2}),
        ("\n".join(LINES).replace("Müller née", '5" disk'), "utf-8", {}),
        (
            "\n".join(LINES)
            .replace("Müller", '"a\n""b"",1,2\n"')
            .replace(" née ", ",c")
            .replace("name", "a,b"),
            "utf-8",
            {},
        ),
    ],
    ids=range(7),
)
def test_files_as_people_save_them(tmp_path, text, encoding, reading):
    (path := tmp_path / "x.csv").write_bytes(text.encode(encoding))
    expected = read_table(path, ReadOptions(**reading)).data
    assert len(expected) == 400 and cells(path, **reading) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"a,1", "line 351: 2 fields"), (b'"a,1,2', "line 351: a quote"), (b"\xff,1,2", "--encoding")],
)
def test_a_fault_far_down_is_named(tmp_path, line, message):
    lines = [it.encode() for it in LINES]
    (path := tmp_path / "x.csv").write_bytes(b"\n".join([*lines[:350], line, *lines[350:]]))
    with pytest.raises(ValueError, match=message):
        cells(path)
