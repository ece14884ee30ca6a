"""Preparing an image for a model. A vendor refuses the whole conversation for one that is broken or too large."""

import base64
import io

from outpost_temporal.domain.errors import ToolError
from outpost_temporal.domain.messages import Image

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_MAX_PIXELS = 50_000_000
_MAX_SIDE = 1568
"""Anthropic scales larger ones down to this, and refuses those over 2,000 in a request that has many."""
_MAX_PNG_BYTES = 500_000


def looks_like_image(data: bytes) -> bool:
    return data.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")) or data[8:16].startswith(
        b"WEBPVP8"
    )


def for_model(data: bytes, name: str) -> tuple[str, Image]:
    """A description of the image, and a copy that every vendor takes. It blocks, so call it in a thread."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        with Pillow.open(io.BytesIO(_without_metadata(data)), formats=_FORMATS) as original:
            description = (
                f"{name} is a {original.format} image of {original.width} by {original.height} pixels."
            )
            if original.width * original.height > _MAX_PIXELS:
                raise ToolError(f"{description} The most that can be shown is 50 million.")
            upright = ImageOps.exif_transpose(original).convert("RGBA")
    except (OSError, SyntaxError, ValueError, Pillow.DecompressionBombError):
        raise ToolError(f"{name} is not a whole PNG, JPEG, GIF or WebP image.") from None
    upright.thumbnail((_MAX_SIDE, _MAX_SIDE))
    flat = Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")
    for format in ("png", "jpeg"):  # A photograph is far smaller as the second.
        flat.save(file := io.BytesIO(), format)
        if file.tell() <= _MAX_PNG_BYTES:
            break
    return description, Image(media_type=f"image/{format}", data=base64.b64encode(file.getvalue()).decode())


def _without_metadata(data: bytes) -> bytes:
    """A PNG with only the chunks that draw it. Viewers pass over a damaged colour profile, but Pillow does not."""
    if not data.startswith(b"\x89PNG"):
        return data
    kept, start = [data[:8]], 8
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if data[start + 4 : start + 8] in (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"):
            kept.append(data[start:end])
        start = end
    return b"".join(kept)
