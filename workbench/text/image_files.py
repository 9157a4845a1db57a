"""From a content part to pixels. Nothing is downloaded."""

import base64
import io
import os
import warnings
from pathlib import Path
from typing import Any

import xxhash
from PIL import Image, ImageOps, UnidentifiedImageError

from workbench.errors import InputError, describe
from workbench.text.images import EncodedImage, Part

MAX_PIXELS = 64_000_000
_THUMBNAIL_SIDE = 192
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
"""Not all that Pillow has: for EPS it would run Ghostscript."""


def source_of(part: Part) -> Any:
    for name in ("image", "path", "url", "image_url"):
        if (source := part.get(name)) is not None:
            return source.get("url") if isinstance(source, dict) else source
    if isinstance(part.get("base64"), str):
        return f"data:;base64,{part['base64'].rpartition(',')[2]}"
    raise InputError('an image part needs its image: {"type": "image", "image": picture_or_path}')


def read_image(source: Any) -> Image.Image:
    """The image upright, in RGB, and on white where it is transparent."""
    is_file = isinstance(source, str | os.PathLike) and not str(source).startswith("data:")
    name = f"the image {os.fspath(source)!s:.200}" if is_file else "the image"
    try:
        if isinstance(source, Image.Image):
            return _pixels(source, name)
        Image.init()
        formats = [known for known in _FORMATS if known in Image.OPEN]
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(_file(source), "r", formats) as image,
        ):
            return _pixels(image, name)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} has more than {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is in none of the formats {', '.join(_FORMATS)}") from error
    except Exception as error:  # each of Pillow's readers fails in its own way
        raise InputError(f"{name} cannot be read. {describe(error)}") from error


def _file(source: Any) -> Any:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if isinstance(source, str) and source.startswith("data:"):
        return io.BytesIO(base64.b64decode(source.partition(",")[2]))
    if isinstance(source, str) and "://" in source:
        raise InputError(f"images are not downloaded: save {source:.80} and give its path")
    if isinstance(source, str | os.PathLike):
        return Path(source).expanduser()
    if hasattr(source, "read"):
        return source
    raise InputError(f"an image is a PIL image, a path or a file's bytes, not {source!r:.80}")


def _pixels(image: Image.Image, name: str) -> Image.Image:
    if not 0 < image.width * image.height <= MAX_PIXELS:  # known before any pixel is decoded
        raise InputError(
            f"{name} is {image.width:,} by {image.height:,}, and an image has from 1 to "
            f"{MAX_PIXELS:,} pixels"
        )
    if image.mode.startswith(("I", "F")):
        raise InputError(
            f"{name} has more than 8 bits a channel, which would be clipped; convert it"
        )
    upright = ImageOps.exif_transpose(image)
    if not upright.has_transparency_data:
        return upright.convert("RGB")
    white = Image.new("RGBA", upright.size, "white")
    return Image.alpha_composite(white, upright.convert("RGBA")).convert("RGB")


def digest_of(image: Image.Image, salt: str = "") -> str:
    hasher = xxhash.xxh3_128(f"{image.size} {salt}".encode())
    hasher.update(image.tobytes())
    return hasher.hexdigest()


def label_of(part: Part) -> str:
    """A short label for an image, to tell prompts apart that differ only in that."""
    if isinstance(source := source_of(part), EncodedImage):
        return f"[image {source.note.digest[:12]}] "
    return f"[image {digest_of(read_image(source))[:12]}] "


def thumbnail(image: Image.Image) -> bytes:
    scale, file = min(1, _THUMBNAIL_SIDE / max(image.size)), io.BytesIO()
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image.resize(size, reducing_gap=2).save(file, "JPEG", quality=85)
    return file.getvalue()
