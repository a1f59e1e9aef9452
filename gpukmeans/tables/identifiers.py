"""Numbers that measure nothing: IDs, codes and dates. Each test returns its reason, or None.

An ID has a name such as CustomerID or zip, counts the rows, has leading zeros, is made of dense
whole numbers that never repeat, or has ten or more digits of one length. A date is like 20240131
or 202401, a year, or day counts or Unix times under a date-like name.
"""

import re

import numpy as np

_ENTITY = (
    "(user|customer|cust|client|member|employee|student|patient|participant|respondent|subject|subj"
    "|person|case|row|obs|store|site)"
)
_OWNER = f"({_ENTITY}|account|acct|order|invoice|ticket|product|item|sample|serial|phone|card)"
_ID_NAME = re.compile(
    r"\b(ids?|uu?id|guid|sku|ssn|isbn|ean|iban|plz|fips|geoid\d*|naics|cusip|seqn)\b"
    r"|\b(code|barcode|zip5?|zipcode|postal|postcode|(tele)?phone|fax)$|^(cod|código|codigo) "
    rf"|\S (no|nr)$|{_OWNER} number$"
)
_AMOUNT = re.compile(r"\b(of|on|by|per|count)\b|^(n|num) ")
"""Lines of code, hours on phone and the ID count are amounts."""
_INDEX_NAME = re.compile(r"row ?names?|unnamed \d+( \d+)?|level \d+|index level \d+")
"""What pandas and R call a data frame's index."""
_RUN_TOGETHER = re.compile(
    rf"\w(id|code|fips|[ey]fp)\d?$|^id(?!le|e[amno]|[aiory])\w|^({_ENTITY}|{_OWNER} ?(no|nr|num))$"
)
_WORD_IN_ID = re.compile(
    r"(paid|medicaid|acid|(liq|fl|sq)uid|(lip|sol|val|hum|cov|hybr|rap|aph|carot|pyram)id"
    r"|(thyr|ster|centr|opi|andr|ten|von|kal|oll)oid|\b(n|num|max|min|open|high|low|l|log|)"
    r"(aid|bid|kid|mid|wid|lid|grid|void|arid|madrid))\d?$"
)
"""Anything can have an ID, as in schoolid, but few words end in id."""
_KEY_NAME = re.compile(
    r"\b(key|ref|reference)$|(nummer|\w{3}nr|[cdqt]no)$|^(index|idx|no|nr|num|number|)$"
)
"""Weaker signs, which count only if the values run on. A price index and INR show none."""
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
    text = " ".join(words_of(name))
    return bool(_INDEX_NAME.fullmatch(text) or (_ID_NAME.search(text) and not _AMOUNT.search(text)))


def why_id(name: str, values: np.ndarray, lowest_cell: str) -> str | None:
    """`values` are whole numbers, not missing, and not all the same."""
    text, n, low, high = " ".join(words_of(name)), len(values), values.min(), values.max()
    if is_named_as_id(name):
        return "by its name"
    if re.fullmatch("0[0-9]+", lowest_cell.strip()):
        return "leading zeros"
    if low < 0 or high == 1:
        return None
    if _RUN_TOGETHER.search(text) and not (_WORD_IN_ID.search(text) or _AMOUNT.search(text)):
        return "by its name"
    if low >= 1e9 and (n >= 20 or low >= 1e15) and len(f"{low:.0f}") == len(f"{high:.0f}"):
        return "long numbers of one length"
    # A count survives tables being stacked, and rows being dropped. Months and days are no count.
    counting = np.mean(np.diff(values[:100_000]) == 1)
    if (n >= 8 and counting == 1) or (counting > 0.9 and high - low > 31):
        return "counts the rows"
    is_distinct = high - low + 1 >= n and _is_distinct(values[:2000]) and _is_distinct(values)
    if (is_distinct or counting > 0.7) and _KEY_NAME.search(text):
        return "by its name, and its values run on"
    # Measurements this dense would be expected to repeat ten times.
    return "whole numbers that never repeat" if is_distinct and n * n > 20 * (high - low) else None


def why_date(name: str, values: np.ndarray, low: float, high: float, is_whole: bool) -> str | None:
    if any(first <= low and high <= last for first, last in _DATE_RANGES):
        text = " ".join(words := words_of(name))
        if (_DATE_WORDS.intersection(words) and " to date" not in text) or _EVENT.search(text):
            return "by its name"
    if not is_whole:
        if low >= 1 and high < 13:
            years = values[:10_000] % 1 * 1e4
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
    if low >= 1800 and high <= 2200 and _YEAR.fullmatch(" ".join(words_of(name))):
        return "calendar years"
    return "calendar years" if low >= 1990 and high <= min(2050, low + 5) else None


def _is_distinct(values: np.ndarray) -> bool:
    return bool((np.diff(values) > 0).all() or np.diff(np.sort(values)).all())


def _is_within(values: np.ndarray, last: int) -> bool:
    return bool(values.min() >= 1 and values.max() <= last)
