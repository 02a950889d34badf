"""A person on a call, by the `openai` package: an open microphone in real time, and a note of every event."""

import base64
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress

import numpy as np
import websockets
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from tests.support.apps import eventually
from tests.support.files import RATE

CHUNK = RATE // 50
_events = TypeAdapter(RealtimeServerEvent)


def encoded_pcm(samples):
    return base64.b64encode(np.asarray(samples, "<i2").tobytes()).decode()


def sound_of(events):
    return b"".join(base64.b64decode(each.delta) for each in events if each.type == "response.output_audio.delta")


def transcript_of(done):
    return done.response.output[0].content[0].transcript


class Line:
    def __init__(self, connection):
        self.connection, self.events, self.faults = connection, [], []
        self.sent_ms = 0  # by the microphone
        self._read, self._to_say, self._closed = 0, deque(), threading.Event()
        self._threads = [threading.Thread(target=self._listen, daemon=True)]
        self._threads[0].start()

    def send(self, kind, **fields):
        self.connection.send({"type": kind, **fields})

    def update(self, heard=None, spoken=None, **session):
        audio = {"input": heard or {}, "output": spoken or {}}
        self.send("session.update", session={"type": "realtime", "audio": audio} | session)
        return self.wait("session.updated").session

    def write(self, text, role="user", **fields):
        content = [{"type": "output_text" if role == "assistant" else "input_text", "text": text}]
        self.send("conversation.item.create", item={"type": "message", "role": role, "content": content}, **fields)
        return self.wait("conversation.item.done").item

    def append(self, *pieces):
        """All at once."""
        self.send("input_audio_buffer.append", audio=encoded_pcm(np.concatenate(pieces)))

    def speak(self, samples):
        """In real time. The microphone stays open from then on."""
        self._to_say.extend(np.split(samples, range(CHUNK, len(samples), CHUNK)))
        if len(self._threads) == 1:
            self._threads.append(threading.Thread(target=self._record, daemon=True))
            self._threads[1].start()

    def until(self, kind):
        """The unread events up to the next of this kind. An error on the way is a failure."""
        end = eventually(
            lambda: next(
                (at + 1 for at in range(self._read, len(self.events)) if self.events[at].type in (kind, "error")), 0
            ),
            120,
        )
        taken, self._read = self.events[self._read : end], end
        assert (taken[-1].type, self.faults) == (kind, []), taken[-1]
        return taken

    def wait(self, kind):
        return self.until(kind)[-1]

    def close(self):
        self._closed.set()
        for thread in self._threads[1:]:
            thread.join()

    def _listen(self):
        with suppress(websockets.ConnectionClosed):
            while True:
                data = self.connection.recv_bytes()
                try:
                    _events.validate_json(data)
                except ValueError as error:
                    self.faults.append((data[:300], str(error)[:300]))
                self.events.append(self.connection.parse_event(data))

    def _record(self):
        began = time.monotonic()
        while not self._closed.wait(max(0, began + self.sent_ms / 1000 - time.monotonic())):
            chunk = self._to_say.popleft() if self._to_say else np.zeros(CHUNK, np.int16)
            self.append(np.pad(chunk, (0, CHUNK - len(chunk))))
            self.sent_ms += 20


@contextmanager
def calling(app, model="gpt-realtime", **options):
    with app.client.realtime.connect(model=model, **options) as connection:
        line = Line(connection)
        try:
            line.session = line.wait("session.created").session
            yield line
        finally:
            line.close()
