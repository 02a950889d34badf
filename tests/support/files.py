"""Pictures and recordings, made here."""

import base64
import io
import resource
from contextlib import contextmanager

import av
import numpy as np
from PIL import Image

RATE = 24_000


def saved(image, file_format="PNG", **options):
    output = io.BytesIO()
    image.save(output, file_format, **options)
    return output.getvalue()


def plain(colour, size=(96, 64)):
    return saved(Image.new("RGB", size, colour))


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def about(question, *pictures, detail="auto"):
    parts = [{"type": "image_url", "image_url": {"url": data_url(data), "detail": detail}} for data in pictures]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": question}]}]


def silence(seconds):
    return np.zeros(int(seconds * RATE), np.int16)


def encoded(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono", video=False, **options):
    """`video` adds a picture, and may name its codec."""
    output = io.BytesIO()
    with av.open(output, "w", container) as file:
        picture = file.add_stream("mpeg4" if video is True else video, 1, width=64, height=64) if video else None
        track = file.add_stream(codec, rate, layout=layout, **options)
        if picture:
            file.mux([*picture.encode(av.VideoFrame(64, 64, "yuv420p")), *picture.encode(None)])
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux([*track.encode(frame), *track.encode(None)])
    return output.getvalue()


@contextmanager
def no_room(nbytes):
    """Writes of this process fail past `nbytes` of a file, as on a disk that fills."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
