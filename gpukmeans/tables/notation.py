"""How people write numbers and missing values. The patterns suit both `re` and Arrow's RE2."""

import math
import re
from collections.abc import Iterable
from functools import cache
from itertools import product

_MISSING = (
    *("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "?", "\\N", "<NA>", "NaN", "n.a."),
    *("NA", "N/A", "NaT", "null", "none", "nil", "missing", "unknown"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#NV", "#WERT!"),
)
TRUTHS = {
    word: value
    for pair in (
        *("false true", "f t", "no yes", "n y", "0 1", "falsch wahr", "faux vrai"),
        *("falso verdadero", "falso verdadeiro", "falso vero", "onwaar waar", "ложь истина"),
    )
    for value, word in enumerate(pair.split())
}
"""With the words that spreadsheets in other languages export."""
GROUP_MARKS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\u2019"
CURRENCIES = "$€£¥₹₩₽₺₪₫฿元円원"
MINUSES = "\N{MINUS SIGN}\N{EN DASH}"
OTHER_MARK = {".": ",", ",": "."}

_SPACE = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]?"
_PREFIX = f"(?:[A-Z]{{0,2}}[{CURRENCIES}])"
_SUFFIX = f"(?:[{CURRENCIES}%‰℃]|[A-Za-z°µμ][A-Za-z/²³łč]{{0,9}})"


def missing_words(extra: Iterable[str] = ()) -> frozenset[str]:
    return _spellings().union(word.strip() for word in extra)


@cache
def _spellings() -> frozenset[str]:
    """In every letter case: that is cheaper than lowering each cell."""
    letters = ([{char.lower(), char.upper()} for char in word] for word in _MISSING)
    return frozenset("".join(spelling) for choices in letters for spelling in product(*choices))


def is_currency(unit: str) -> bool:
    return re.fullmatch(_PREFIX, unit) is not None


def number_pattern(mark: str, unit: str | None = None) -> str:
    """Matches a whole number cell with this decimal mark and this unit, or with any if None.

    A currency sign may be left out. Another unit may not: 50% and 0.5 are not on one scale.
    """
    group = f"[{OTHER_MARK[mark]}{GROUP_MARKS}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    if mark == ".":
        grouped += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"  # as in India
    plain = f"[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    digits = f"(?:(?:{plain})(?:[eE][-+]?[0-9]+)?|(?:{grouped})(?:[{mark}][0-9]*)?)"
    if unit is None:
        before, after = f"(?:{_PREFIX}{_SPACE})?", f"(?:{_SPACE}{_SUFFIX})?"
    elif is_currency(unit):
        before, after = f"(?:{re.escape(unit)}{_SPACE})?", f"(?:{_SPACE}{re.escape(unit)})?"
    else:
        before, after = "", _SPACE + re.escape(unit) if unit else ""
    sign = f"[-+{MINUSES}]?"
    # Accountants put a negative amount in brackets, or its sign last.
    booked = f"\\({before}{digits}{after}\\)|{before}\\({digits}\\)|{before}{digits}-"
    return f"^(?:(?:{sign}{before}|{before}{sign}){digits}{after}|{booked})$"


_NUMBERS = {mark: re.compile(number_pattern(mark)) for mark in OTHER_MARK}
_UNIT = re.compile(f"{_PREFIX}|{_SUFFIX}(?=\\)?$)")


def possible_marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number."""
    return [mark for mark, pattern in _NUMBERS.items() if pattern.match(cell)]


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBERS.values())


def rough_value(cell: str) -> float:
    """A cell's number without a look at the rest of its column, or NaN."""
    try:
        other = OTHER_MARK[possible_marks(cell)[0]]
        return float(re.sub(r"[^-\d.,e]", "", cell.lower()).replace(other, "").replace(",", "."))
    except (IndexError, ValueError):
        return math.nan


def lists_choices(cells: list[str]) -> bool:
    """Whether 1,2 and the like look like a survey's answers, in which several options are ticked.

    Then the same options occur before and after a comma.
    """
    answers = _answers(cells)
    firsts, others = {it[0] for it in answers}, {option for it in answers for option in it[1:]}
    is_shared = len(others) > 1 and 2 * len(firsts & others) > len(firsts | others)
    return is_shared or (others <= firsts and _are_in_order(answers))


def may_list_choices(cells: list[str]) -> bool:
    """Also if an option never comes first, as the 4 of 1,2 and 2,4. Decimals can look like that."""
    return lists_choices(cells) or _are_in_order(_answers(cells))


def _answers(cells: list[str]) -> set[tuple[int, ...]]:
    """The distinct cells, if each is a list of small numbers without one twice."""
    if not all(re.fullmatch(r"[1-9]\d?(, ?[1-9]\d?)*", cell) for cell in cells):
        return set()
    answers = {tuple(map(int, cell.split(","))) for cell in cells}
    return answers if all(len(set(it)) == len(it) for it in answers) else set()


def _are_in_order(answers: set[tuple[int, ...]]) -> bool:
    """Quarters, as in 3,5 and 4,25, are numbers."""
    others = {option for it in answers for option in it[1:]} - {5, 25, 75}
    return bool(others) and all([*it] == sorted(it) for it in answers)


def unit_of(number: str) -> str:
    found = _UNIT.search(number)
    return found[0] if found else ""
