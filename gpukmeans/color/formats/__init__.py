"""The file formats of results."""

from collections.abc import Mapping
from pathlib import PurePath

IMAGE_FORMATS = {".png": "png", ".apng": "png", ".gif": "gif", ".webp": "webp"}
PALETTE_FORMATS = {".json": "json", ".gpl": "gpl", ".css": "css"}


def format_of(path: PurePath, formats: Mapping[str, str] = IMAGE_FORMATS) -> str:
    """The format that a file name asks for."""
    suffix = path.suffix.lower()
    if suffix not in formats:
        what = f"A {suffix} file" if suffix else "A name without an extension"
        raise ValueError(f"{what} cannot hold the result. Use one of {', '.join(formats)}.")
    return formats[suffix]
