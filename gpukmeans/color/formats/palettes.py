"""Palettes as text: JSON, GIMP's .gpl and CSS, and lists of colours. All are sRGB."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from gpukmeans.text import decode_text

_CSS_VALUE = re.compile(r"--[\w-]+\s*:\s*([^;}!]*)")
_CSS_COLOR = re.compile(r"#|(rgba?|hsla?|hwb|(ok)?(lab|lch)|color(-mix)?)\(")
_GPL_HEADER = re.compile(r"GIMP Palette|(Name|Columns|Channels):|#|$")


def describe(palette: np.ndarray, shares: np.ndarray) -> list[dict[str, Any]]:
    """A record for each entry of a (k, 4) palette."""
    return [
        {
            "hex": "#" + bytes(color[: 3 if color[3] == 255 else 4]).hex(),
            "rgb": color[:3],
            "alpha": color[3],
            "share": share,
        }
        for color, share in zip(palette.tolist(), shares.tolist(), strict=True)
    ]


def encode(entries: list[dict[str, Any]], format: str) -> bytes:
    if format == "json":
        lines = ['{"colors": [', ",\n".join(f"  {json.dumps(entry)}" for entry in entries), "]}"]
    elif format == "css":
        rules = (
            f"  --color-{index}: {entry['hex']}; /* {entry['share']:.2%} */"
            for index, entry in enumerate(entries)
        )
        lines = [":root {", *rules, "}"]
    else:
        # GIMP has no alpha here. Aseprite's header adds it, and GIMP reads the number as a name.
        channels = 4 if any(entry["alpha"] < 255 for entry in entries) else 3
        lines = ["GIMP Palette", "Name: gpukmeans", *["Channels: RGBA"] * (channels == 4), "#"]
        for entry in entries:
            levels = " ".join(f"{level:3}" for level in [*entry["rgb"], entry["alpha"]][:channels])
            lines.append(f"{levels}\t{entry['hex']} {entry['share']:.2%}")
    return "\n".join([*lines, ""]).encode()


def read_colors(path: Path) -> list[Any]:
    """The colours of a palette file, each as a string or as a list of levels."""
    text, _ = decode_text(path.read_bytes(), str(path))
    if path.suffix.lower() == ".gpl":
        return _read_gpl(text)
    if path.suffix.lower() == ".css":
        text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        values = (value.strip().lower() for value in _CSS_VALUE.findall(text))
        return [each for each in values if _CSS_COLOR.match(each) or each in ImageColor.colormap]
    try:
        found = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    found = found.get("colors") if isinstance(found, dict) else found
    if not isinstance(found, list):
        raise ValueError('A JSON palette is a list of colours, or has one under "colors".')
    return [entry.get("hex", entry) if isinstance(entry, dict) else entry for entry in found]


def _read_gpl(text: str) -> list[list[int]]:
    channels = 4 if re.search(r"^\s*Channels:\s*RGBA", text, re.MULTILINE) else 3
    colors = []
    for number, line in enumerate(text.splitlines(), start=1):
        if not _GPL_HEADER.match(line.strip()):
            levels = line.split()[:channels]
            if len(levels) < channels or not all(level.isdecimal() for level in levels):
                raise ValueError(f"Line {number} does not start with {channels} numbers: {line!r}.")
            colors.append([int(level) for level in levels])
    return colors


def parse_color(color: Any) -> tuple[int, ...]:
    """RGBA levels from a CSS colour, or from three or four levels."""
    if isinstance(color, str):
        if "rgba(" in color.lower():  # Pillow would take CSS's alpha of 1 for 1 in 255
            raise ValueError(f"Write {color!r} as '#rrggbbaa'.")
        try:
            color = ImageColor.getrgb(color.strip())
        except ValueError:
            raise ValueError(f"{color!r} is not a colour such as '#ff8800' or 'teal'.") from None
    levels = np.asarray(color)
    is_whole = levels.dtype.kind in "iu" and levels.shape in ((3,), (4,))
    if not (is_whole and levels.min() >= 0 and levels.max() <= 255):
        raise ValueError(f"{color!r} is not a colour: expected 3 or 4 integers from 0 to 255.")
    return (*levels.tolist(), 255)[:4]
