"""The one way from any picture to upright RGB on white."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from typing import Any

import av
import numpy as np
import pi_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.fetch import data_url
from triptych.media.local_files import contents_of
from triptych.types import Detail, Picture

# Pillow knows many more, some by running other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
LONGEST_EDGE = 4096  # more than any vision model looks at
PORTABLE_EDGE = 2048
MOST_PAGES = 1000
SUBFILE_TYPE, REDUCED_OR_MASK = 254, 0b101  # a TIFF tag, and its bits
END_OF_JPEG, MOST_LOST = b"\xff\xd9", 0.05
NARROW = 0.25  # of the range from black to white

_decoding_large = threading.Lock()  # one at a time, since a small file can hold a gigabyte of pixels


def as_picture(source: Any, max_pixels: int, detail: Detail = "auto") -> Picture:
    """Check a path, bytes, a binary file, a PIL image or an array. Only a trusted caller's text is a path."""
    source = contents_of(source, "image")
    if not isinstance(source, bytes | bytearray):
        source = encode(_normalize(source if isinstance(source, Image.Image) else _from_array(source)), "PNG")
    with _opened(bytes(source)) as image:
        for _ in _pages_in(image):
            if image.width * image.height > max_pixels:
                size = f"{image.width} x {image.height}"
                raise TooLargeError(f"The image has {size} pixels; the limit is {max_pixels:,}.")
    return Picture(bytes(source), detail)


def pages(picture: Picture) -> list[Picture]:
    """A scanner's TIFF file has several."""
    if not picture.data.startswith((b"II", b"MM")):
        return [picture]
    with _opened(picture.data) as image:
        return [replace(picture, page=page) for page in _pages_in(image)]


def is_picture(data: bytes) -> bool:
    try:
        with _opened(data):
            return True
    except InvalidRequestError as error:
        return isinstance(error, TooLargeError)


def decode(picture: Picture, longest_edge: int = LONGEST_EDGE) -> Image.Image:
    with _opened(picture.data) as image:
        if picture.page:
            image.seek(picture.page)
        if max(image.size) > 2 * longest_edge:
            image.draft(None, (longest_edge, longest_edge))  # a JPEG can skip the detail while decoding
        with _decoding_large if image.width * image.height > LONGEST_EDGE**2 // 4 else nullcontext():
            upright = _normalize(_loaded(image, picture))
            upright.thumbnail((longest_edge, longest_edge))

    return upright


def portable_url(picture: Picture) -> str:
    """A data URL that any browser or server reads alike: lossless where that is small."""
    image = decode(picture, PORTABLE_EDGE)
    if image.width * image.height <= 10**6 and len(png := encode(image, "PNG")) <= 10**6:
        return data_url(png, "image/png")
    return data_url(encode(image, "JPEG"), "image/jpeg")


def encode(image: Image.Image, file_format: str) -> bytes:
    output = io.BytesIO()
    image.save(output, file_format, quality=90, compress_level=1)
    return output.getvalue()


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        # The pixel limit is ours to apply.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = _identified(data)
        yield image
    except InvalidRequestError:
        raise
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"The image has too many pixels: {error}") from None
    except UnidentifiedImageError:
        raise InvalidRequestError("This is not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC image.") from None
    except Exception as error:  # each decoder has its own ways to fail
        raise InvalidRequestError(f"The image is damaged: {error}") from None


def _identified(data: bytes) -> Image.Image:
    """HEIF is not registered with Pillow, where it would displace a host program's own plugin."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        with suppress(SyntaxError):  # a plugin's way to say that the file is not of its kind
            if pi_heif.is_supported(data):
                return pi_heif.HeifImageFile(io.BytesIO(data))
        raise


def _pages_in(image: Any) -> Iterator[int]:
    """Turns to each. A smaller copy of another page, as in a camera's or a map's file, is none."""
    yield 0
    with suppress(EOFError):
        for page in count(1) if image.format == "TIFF" else ():
            image.seek(page)
            if page >= MOST_PAGES:
                raise TooLargeError(f"The image has more than {MOST_PAGES} pages.")
            if not image.tag_v2.get(SUBFILE_TYPE, 0) & REDUCED_OR_MASK:
                yield page


def _loaded(image: Any, picture: Picture) -> Image.Image:
    """Pillow refuses a JPEG that lacks its last bytes, and reads only the high bytes of deep colour."""
    is_deep = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile) and image.format != "BMP"
    try:
        image.load()
    except OSError:
        if image.format not in ("JPEG", "MPO"):
            raise
        ended = Image.open(io.BytesIO(picture.data + END_OF_JPEG), formats=["JPEG"])
        ended.draft(None, image.size)
        # What was lost comes out as flat grey.
        lost = np.asarray(ended.crop((0, int(ended.height * (1 - MOST_LOST)) - 16, ended.width, ended.height)))
        if (lost[max(0, len(lost) - ended.height)] == 128).all():
            raise
        return ended
    if is_deep and not picture.page and max(high for _, high in image.getextrema()) < 255 * NARROW:
        [frame] = av.CodecContext.create(image.format.lower(), "r").decode(av.Packet(picture.data))
        return Image.fromarray(_stretched(frame.to_ndarray(format="rgb48le")))
    return image


def _stretched(values: np.ndarray) -> np.ndarray:
    """As 8 bits. An instrument's picture uses a small part of its range, and has to be stretched to be seen."""
    scaled, finite = _to_bytes(values), values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    if low == high or (low >= 0 and np.ptp(scaled) >= 255 * NARROW):
        return scaled
    return np.nan_to_num((values.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255).round().astype(np.uint8)


def _from_array(source: Any) -> Image.Image:
    array = np.asarray(source)
    if array.ndim == 3 and array.shape[2] > 4 and array.shape[0] in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "buif" or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InvalidRequestError("An image must be a path, bytes, a PIL image, or an array of 1, 3 or 4 channels.")
    return Image.fromarray((_stretched if array.dtype == np.uint16 else _to_bytes)(array))


def _to_bytes(values: np.ndarray) -> np.ndarray:
    """Scale to 8 bits. Floats and wide integers carry no range, so it is taken from their largest value."""
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
    values = np.nan_to_num(values.astype(np.float32), posinf=0).clip(min=0)
    peak = float(values.max())
    white = next((top for top in (1, 255, 65535) if peak <= top * 1.01), peak)
    return (values * (255 / white)).round().clip(max=255).astype(np.uint8)


def _normalize(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # damaged EXIF is no reason to refuse the pixels
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white
        values = np.asarray(image)
        grey = _stretched(values)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        image = Image.fromarray(grey)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    result = image.convert("RGB")
    result.info = {}
    return result
