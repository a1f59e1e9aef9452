"""The options that `cluster`, `predict` and `choose-k` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpukmeans.tables.options import GIGABYTE_LIMIT, MISSING_POLICIES, SCALES, ReadOptions

Decorator = Callable[[Any], Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EPILOG = "Exit status: 0 on success, 1 for a file that cannot be used, 2 for a wrong option."

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_COUNT = click.IntRange(0, 1_000_000)


def together(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def missing_option(default: str | None) -> Decorator:
    return click.option(
        "--missing",
        type=click.Choice(MISSING_POLICIES),
        default=default,
        help="Fill missing values, leave their rows without a cluster, or stop. "
        f"[default: {default or 'as in the fit'}]",
    )


@contextmanager
def wrong_option(name: str) -> Iterator[None]:
    """A value refused in this block is no fault of the file, and has another exit status."""
    try:
        yield
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=name) from None


def _checked(_: click.Context, option: click.Parameter, value: Any) -> Any:
    value = _DELIMITERS.get(value, value) if option.name == "delimiter" else value
    with wrong_option(option.opts[0]):
        ReadOptions(**{str(option.name): value})
    return value


preparing_options = together(
    click.option(
        "--columns", metavar="A,B", multiple=True, help="Use only these columns as features."
    ),
    click.option("--exclude", metavar="A,B", multiple=True, help="Only carry these along."),
    click.option(
        "--one-hot",
        metavar="A,B",
        multiple=True,
        help="Add a 0/1 feature for each of their values.",
    ),
    click.option("--weights", metavar="COLUMN", help="How much each row counts."),
    click.option(
        "--scale",
        type=click.Choice(SCALES),
        default="auto",
        help="rows compares the shapes of profiles, by each row's own z-scores. "
        "[default: auto, which is z-score for columns and none for .npy and embeddings]",
    ),
    missing_option("median"),
    click.option("--seed", type=click.IntRange(0), default=0, help="[default: 0]"),
)

reading_options = together(
    click.option(
        "--encoding", metavar="NAME", callback=_checked, help="Such as utf-8, cp1252 or gbk."
    ),
    click.option(
        "--delimiter",
        metavar="CHARACTER",
        callback=_checked,
        help="A character, tab or space.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--skip-rows", metavar="N", type=_COUNT, help="Lines above the table."),
    click.option(
        "--header-rows",
        metavar="N",
        type=click.IntRange(0, 50),
        help="0 if there are no column names. Of several, the first gives the names.",
    ),
    click.option("--skip-footer", metavar="N", type=_COUNT, help="Lines below the table."),
    click.option("--sheet", metavar="NAME", help="[default: the first visible one with numbers]"),
    click.option(
        "--na-values",
        metavar="TEXT",
        multiple=True,
        help="Another way of writing a missing value, such as -999. Repeat it for more.",
    ),
    click.option(
        "--max-gigabytes",
        metavar="SIZE",
        type=float,
        callback=_checked,
        default=GIGABYTE_LIMIT,
        help=f"Refuse a table that is larger once unpacked. [default: {GIGABYTE_LIMIT:g}]",
    ),
)

output_options = together(
    click.option("-f", "--force", is_flag=True, help="Replace existing files."),
    click.option("-q", "--quiet", is_flag=True, help="Print only what went wrong."),
)
