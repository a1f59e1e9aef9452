"""Above `backends/`, no code asks which backend it has. import-linter checks the imports."""

import ast
import re

import pytest

from tests.processes import ROOT

BEHIND_THE_SEAM = re.compile(r"backend|block$|(?<!random_)state$|chosen$|engine", re.IGNORECASE)
INSPECTORS = {"hasattr", "getattr", "isinstance", "type", "cast"}


def offences(source):
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left=left, comparators=others):
                asked = [it for it in (left, *others) if isinstance(it, ast.Attribute)]
                subjects = [it.value for it in asked if it.attr == "name"]
            case ast.Match(subject=ast.Attribute(attr="name", value=subject)):
                subjects = [subject]
            case ast.Call(func=ast.Name(id=name), args=arguments) if name in INSPECTORS:
                is_setting = name == "isinstance" and ast.unparse(arguments[1]) == "str"
                subjects = [] if is_setting else [arguments[-1 if name == "cast" else 0]]
            case _:
                continue
        last_names = (ast.unparse(it).partition("(")[0].rpartition(".")[2] for it in subjects)
        if any(map(BEHIND_THE_SEAM.search, last_names)):
            yield f"{node.lineno}: {ast.unparse(node)}"


def test_nothing_above_the_seam_looks_behind_it():
    package = ROOT / "gpukmeans"
    found = [
        f"{path.relative_to(package)}:{offence}"
        for path in package.rglob("*.py")
        if package / "backends" not in path.parents
        for offence in offences(path.read_bytes())
    ]
    assert found == []


@pytest.mark.parametrize(
    "line",
    [
        'source.backend.name == "cpu"',
        'select_backend("auto", X, 0).name in ("cuda",)',
        'hasattr(source.block, "scaled")',
        "cast(CpuBlock, self._block).values",
    ],
)
def test_the_check_sees(line):
    assert len(list(offences(line))) == 1
