import io
import json

import av
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.support.apps import SAMPLES, needs_samples
from tests.support.files import saved
from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media.images import as_picture, decode, pages

UPRIGHT = Image.fromarray(
    np.kron(
        np.array([[[255, 0, 0], [0, 255, 0], [0, 0, 255]], [[0, 0, 0], [255, 255, 0], [90, 90, 90]]], np.uint8),
        np.ones((32, 32, 1), np.uint8),
    )
)
T = Image.Transpose
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def pixels(source):
    image = decode(as_picture(source, 10**8))
    assert image.mode == "RGB"
    return np.asarray(image).astype(int)


def assert_like(source, expected, tolerance=6):
    assert np.abs(pixels(source) - np.asarray(expected)).mean() < tolerance


def heic(image, **options):
    output = io.BytesIO()
    pillow_heif.from_pillow(image).save(output, quality=95, **options)
    return output.getvalue()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIC"])
def test_formats(file_format):
    assert_like(heic(UPRIGHT) if file_format == "HEIC" else saved(UPRIGHT, file_format), UPRIGHT)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientations(orientation, file_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = UPRIGHT.transpose(STORED[orientation]) if orientation > 1 else UPRIGHT
    assert_like(
        heic(stored, exif=exif.tobytes()) if file_format == "HEIC" else saved(stored, file_format, exif=exif), UPRIGHT
    )


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB"])
def test_black_on_transparent_is_black_on_white(mode):
    image = Image.new("RGBA", (2, 1), (0, 0, 0, 0))
    image.putpixel((0, 0), (0, 0, 0, 255))
    if mode == "RGB":  # a colour key
        data = saved(Image.fromarray(np.array([[[0, 0, 0], [1, 2, 3]]], np.uint8)), transparency=(1, 2, 3))
    else:
        data = saved(image.convert(mode))
    assert pixels(data).tolist() == [[[0, 0, 0], [255, 255, 255]]]


def test_sixteen_bit_grey_and_cmyk():
    ramp = Image.fromarray(np.array([[0, 32768, 65535]], np.uint16))
    for source in (saved(ramp), saved(ramp, "TIFF"), ramp):
        assert pixels(source)[0, :, 0].tolist() == [0, 128, 255]
    assert_like(saved(UPRIGHT.convert("CMYK"), "JPEG"), UPRIGHT)


def test_whatever_python_holds(tmp_path):
    UPRIGHT.save(tmp_path / "no-extension", "PNG")
    array = np.asarray(UPRIGHT)
    for source in (
        tmp_path / "no-extension",
        UPRIGHT,
        array,
        array / 255,
        array.transpose(2, 0, 1),
        array.astype(np.int64),
        array.astype(np.uint16) * 16,  # a camera's 12 bits
    ):
        assert_like(source, UPRIGHT, 0.01)
    with pytest.raises(InvalidRequestError, match="No such file"):
        pixels("missing.png")


def test_too_many_pixels_are_refused_before_they_are_decoded():
    with pytest.raises(TooLargeError, match="96 x 64"):
        as_picture(saved(UPRIGHT)[:200], 1000)


@given(st.sampled_from(["JPEG", "PNG", "GIF", "TIFF", "WEBP"]), st.integers(0, 400), st.binary(max_size=8))
def test_a_damaged_file_is_a_picture_or_a_clear_error(file_format, at, junk):
    data = saved(UPRIGHT, file_format)
    try:
        assert decode(as_picture(data[:at] + junk + data[at + 4 :], 10**6)).mode == "RGB"
    except InvalidRequestError as error:
        message = str(error)
        assert "image" in message


@needs_samples
def test_public_exif_examples():
    for path in (SAMPLES / "exif").glob("*.jpg"):
        assert_like(path, Image.open(path.with_name(path.name[:-5] + "1.jpg")), 5)


@needs_samples
def test_pngsuite():
    references = json.loads((SAMPLES / "png/expected_rgba.json").read_text())
    for name, reference in references.items():
        actual = pixels(SAMPLES / "png" / f"{name.removesuffix('.png')}.png")
        rgba = np.array(next(v for v in reference.values() if isinstance(v, list))).reshape(*actual.shape[:2], 4)
        rgba = rgba >> 8 if reference["max"] > 255 else rgba
        alpha = rgba[..., 3:] / 255
        assert np.abs(actual - (rgba[..., :3] * alpha + 255 * (1 - alpha))).max() <= 2, name


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lacks_its_last_bytes_is_seen_and_one_that_lacks_half_is_refused(progressive):
    grain = np.random.default_rng(0).integers(0, 9, (640, 960, 1))
    image = Image.fromarray((np.asarray(UPRIGHT.resize((960, 640))) * 0.9 + grain).astype(np.uint8))
    data = saved(image, "JPEG", progressive=progressive)
    for lost in (1, 2, 10, 200):
        assert_like(data[:-lost], image)
    if not progressive:  # which is whole, and coarser
        with pytest.raises(InvalidRequestError, match="damaged"):
            pixels(data[: len(data) // 2])


RAMP = np.tile(np.linspace(0, 1, 64), (8, 1))


@pytest.mark.parametrize(
    "values",
    [
        *((RAMP * top).astype(np.uint16) for top in (255, 1023, 4095, 65535)),
        (RAMP * 300 + 20000).astype(np.uint16),
        (RAMP * 2000 - 1000).astype(np.int32),
        *(
            (RAMP * scale + offset).astype(np.float32)
            for scale, offset in ((1, 0), (1e-4, 0), (3, 0), (9, -9), (1e9, 0))
        ),
    ],
)
def test_an_instruments_tiff_is_seen_whatever_part_of_its_range_it_uses(values):
    assert np.abs(pixels(saved(Image.fromarray(values), "TIFF"))[..., 0] - 255 * RAMP).max() < 3


@pytest.mark.parametrize(("codec", "layout"), [("tiff", "rgb48le"), ("png", "rgb48be")])
def test_deep_colour_that_uses_only_the_low_bits(codec, layout):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt = *UPRIGHT.size, layout
    [packet] = encoder.encode(av.VideoFrame.from_ndarray(np.asarray(UPRIGHT).astype(np.uint16) * 4, layout))
    assert_like(bytes(packet), UPRIGHT, 1)


def test_each_page_of_a_tiff_is_a_picture_and_held_to_the_limit():
    data = saved(Image.new("RGB", (8, 8), "red"), "TIFF", save_all=True, append_images=[UPRIGHT.copy()])
    first, second = map(decode, pages(as_picture(data, 10**4)))
    assert (first.getpixel((0, 0)), second.tobytes()) == ((255, 0, 0), UPRIGHT.tobytes())
    with pytest.raises(TooLargeError):
        as_picture(data, 100)
