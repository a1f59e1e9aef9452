"""Numbers that measure nothing: IDs, codes and dates. Each test returns its reason, or None."""

import re

import numpy as np

_ID_WORDS = {"id", "ids", "uid", "uuid", "guid", "sku", "ssn", "isbn", "ean", "iban", "plz"}
_CODE_WORDS = {
    *("code", "barcode", "zip", "zip5", "zipcode", "postal", "postcode", "fips"),
    *("phone", "telephone", "fax"),
}
_AMOUNT_WORDS = {"of", "on", "by", "per"}
_OWNER = (
    "(user|customer|cust|client|member|employee|student|patient|account|acct|order|invoice|ticket"
    "|product|item|sample|row|phone|serial|card)"
)
_NUMBERED = re.compile(rf"\S (no|nr)$|{_OWNER} number$")
# Weaker signs, which count only if no value repeats. "Paid", "price index" and "INR" show none.
_KEY_NAME = re.compile(
    rf"{_OWNER} ?(id|no|num)$|\b(key|ref|reference)$|(nummer|\w{{3}}nr)$"
    r"|^(index|idx|no|nr|row|unnamed 0|)$"
)
_DATE_WORDS = {
    *("date", "dt", "datum", "fecha", "timestamp", "ts", "datetime", "birthdate", "birthday"),
    *("dob", "created", "updated"),
}
_EVENT = re.compile(r"\b(joined|hired|registered|signup)( (on|at|day|time|utc))*$")
"""Not "registered voters" or "signup bonus"."""
_YEAR = re.compile(r"((fiscal|calendar|survey|study) )?(year|yr|jahr|année|año|anno)")
# As a spreadsheet's day count, and as Unix time in seconds or less.
_DATE_RANGES = ((10_000, 80_000), (1e8, 5e18))


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=ID)(?=[A-Z][a-z])", " ", name)
    spaced = re.sub(r"#\s*$", " number", spaced)
    return re.findall(r"[^\W_]+", spaced.casefold())


def is_named_as_id(name: str) -> bool:
    words = words_of(name) or [""]
    # "Lines of code", "hours on phone", "number of IDs" and "ID count" are amounts.
    is_code = words[-1] in _CODE_WORDS and _AMOUNT_WORDS.isdisjoint(words)
    is_id = (words[0] in _ID_WORDS and words[-1] != "count") or (
        words[-1] in _ID_WORDS and "of" not in words
    )
    return is_code or is_id or bool(_NUMBERED.search(" ".join(words)))


def why_id(name: str, values: np.ndarray, lowest_cell: str) -> str | None:
    """`values` are whole numbers without gaps, and not all the same."""
    if is_named_as_id(name):
        return "by its name"
    n, low, high = len(values), values.min(), values.max()
    if low < 0:
        return None
    if re.fullmatch("0[0-9]+", lowest_cell.strip()):
        return "leading zeros"
    if low >= 1e9 and (n >= 20 or low >= 1e15) and len(f"{low:.0f}") == len(f"{high:.0f}"):
        return "long numbers of one length"
    if high - low + 1 < n or not (_is_distinct(values[:2000]) and _is_distinct(values)):
        return None
    if _KEY_NAME.search(" ".join(words_of(name))):
        return "by its name, and no value repeats"
    if n >= 8 and high - low + 1 == n and (np.diff(values) == 1).all():
        return "counts the rows"
    # Measurements this dense would be expected to repeat ten times.
    return "whole numbers that never repeat" if n * n > 20 * (high - low) else None


def why_date(name: str, values: np.ndarray, is_whole: bool) -> str | None:
    words, low, high = words_of(name), values.min(), values.max()
    text = " ".join(words)
    is_named = (_DATE_WORDS.intersection(words) and " to date" not in text) or _EVENT.search(text)
    if is_named and any(first <= low and high <= last for first, last in _DATE_RANGES):
        return "by its name"
    if not is_whole:
        if low >= 1 and high < 13:
            years = values % 1 * 1e4
            are_years = (abs(years - 2020) < 31) & (abs(years - years.round()) < 1e-6)
            if are_years.all() and (years.round() != 2000).any():  # 1.2 is not January 2000
                return "like 01.2024"
        return None
    if low >= 1800_01_01 and high <= 2200_12_31:
        month, day = values // 100 % 100, values % 100
        if _is_within(month, 12) and _is_within(day, 31):
            return "like 20240131"
    if low >= 1950_01 and high <= 2050_12 and _is_within(values % 100, 12):
        return "like 202401"
    # Years of birth span decades and stand for age. A few recent years say when a row was taken.
    if low >= 1800 and high <= 2200 and _YEAR.fullmatch(text):
        return "calendar years"
    return "calendar years" if low >= 1990 and high <= min(2050, low + 5) else None


def _is_distinct(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or np.diff(np.sort(values)).all())


def _is_within(values: np.ndarray, last: int) -> bool:
    return bool(values.min() >= 1 and values.max() <= last)
