import pytest

from tests.support.documents import film
from tests.support.files import encoded, silence
from triptych.errors import InvalidRequestError, TooLargeError
from triptych.media import images
from triptych.media.video import as_video, sample_frames

COLOURS = ["red", "lime", "blue"] * 2


def frames_of(data, count):
    return [
        (seconds, images.decode(picture)) for seconds, picture in sample_frames(as_video(data, 60), count, lambda: None)
    ]


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {}),
        ("mp4", "libx264", {"g": "4", "x264-params": "open-gop=1:scenecut=0"}),
        ("mpegts", "libx264", {"g": "7"}),
        ("matroska", "libx264", {"g": "1"}),
        ("webm", "libvpx", {}),
        ("avi", "mpeg4", {"g": "5"}),
        ("gif", "gif", {}),
    ],
)
def test_each_frame_shows_what_is_on_screen_at_its_time(container, codec, options):
    data = film(COLOURS, container, codec, **options)
    frames = frames_of(data, 6)
    assert as_video(data, 60).seconds == pytest.approx(6, abs=0.05)
    assert [seconds for seconds, _ in frames] == pytest.approx([0, 1.2, 2.4, 3.6, 4.8, 5.9], abs=0.01)
    brightest = [max(range(3), key=image.getpixel((80, 50)).__getitem__) for _, image in frames]
    assert brightest == [0, 1, 2, 0, 1, 2]


def test_a_phones_video_is_turned_upright_and_made_small():
    [(_, image)] = frames_of(film(["blue"], rotation=-90, size=(1024, 512), rate=1), 4)
    assert image.size == (256, 512)
    assert min(image.getpixel((253, 2))) > 200  # the white mark, from the top left to the top right


def test_refusals():
    with pytest.raises(TooLargeError, match="longer than the limit of 2 seconds"):
        as_video(film(COLOURS), 2)
    with pytest.raises(InvalidRequestError, match="no moving pictures"):
        as_video(encoded(silence(1), "mp4", "aac"), 60)
    for data in (b"#EXTM3U\nfile:///etc/hostname", film(COLOURS)[:400]):
        with pytest.raises(InvalidRequestError, match="no video"):
            as_video(data, 60)
