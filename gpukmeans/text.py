"""Users' text files."""

_USUAL_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1251", "gb18030", "shift_jis_2004"),
]
"""A table has few words to tell by, so each rarer candidate would spoil guesses of common ones.

Each gives its bytes back after a wrong guess. cp932 does not: it has two codes for some letters.
"""
_EXAMINED_BYTES = 100_000


def guess_encoding(data: bytes, source: str, is_whole: bool = True) -> str:
    """The start of a file may end within a character."""
    import chardet

    # The first accent can come in the last line. Otherwise the first lines tell as much as all.
    is_late = data[: _EXAMINED_BYTES // 2].isascii() and not data.isascii()
    examined = len(data) + is_whole
    examined = examined if is_late else min(examined, _EXAMINED_BYTES)
    guess = chardet.detect(
        data, max_bytes=examined, include_encodings=_USUAL_ENCODINGS, compat_names=False
    )
    if not guess["encoding"]:
        raise ValueError(f"{source}: this is not a text file.")
    return guess["encoding"]


def decode_text(data: bytes, source: str, encoding: str | None = None) -> tuple[str, str]:
    """The text and its encoding, which is guessed unless given."""
    encoding = encoding or guess_encoding(data, source)
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{source}, line {line}: not {encoding} text. Save it as UTF-8.") from None
