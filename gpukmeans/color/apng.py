"""Composing an APNG's frames.

Pillow's own composition blends alpha as if it were a colour, which makes opaque pixels translucent,
and clears a palette or RGB frame to an opaque colour.
"""

from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image
from PIL.PngImagePlugin import Blend, Disposal


def composed_frames(
    image: Any, in_rgb: Callable[[Image.Image], Image.Image]
) -> Iterator[Image.Image]:
    """What each frame shows, while `image` is at that frame. `in_rgb` gives RGB or RGBA."""
    canvas = Image.new("RGBA", image.size)
    has_cover = bool(image.info.get("default_image"))  # shown only where APNG is not understood
    for number in range(has_cover, image.n_frames):
        image.seek(number)
        image.blend_op = Blend.OP_SOURCE  # so that the frame's box holds its own pixels
        box, blend, disposal = (image.info[name] for name in ("bbox", "blend", "disposal"))
        patch, covered = in_rgb(image).crop(box), canvas.crop(box)
        is_blended = blend == Blend.OP_OVER and patch.mode == "RGBA"
        canvas.paste(Image.alpha_composite(covered, patch) if is_blended else patch, box)
        is_opaque = patch.mode == "RGB" and canvas.getchannel("A").getextrema()[0] == 255
        yield canvas.convert("RGB" if is_opaque else "RGBA")
        if disposal != Disposal.OP_NONE:
            canvas.paste(covered if disposal == Disposal.OP_PREVIOUS else 0, box)
    image.seek(0)  # forget the frames that were decoded without blending
