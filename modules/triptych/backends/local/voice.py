"""Reads text aloud a sentence at a time."""

from triptych.backends.local.worker import Task, TurnTakingBackend
from triptych.speech.piper_voice import Voice
from triptych.speech.sentences import SentenceCutter
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, SpeechRequest, Usage


class SpeechBackend(TurnTakingBackend):
    def __init__(self, voice: Voice) -> None:
        self._voice = voice
        super().__init__()

    def speak(self, request: SpeechRequest, stream: Stream) -> None:
        self.submit(self._work(request, stream), stream)

    def _work(self, request: SpeechRequest, stream: Stream) -> Task:
        cutter = SentenceCutter()
        sentences = [*cutter.feed(request.text), *cutter.finish()]
        breaths = (breath for sentence in sentences for breath in self._voice.breaths(sentence, request.speed))
        for count, breath in enumerate(breaths):
            if count:
                yield
            pcm = self._voice.say(breath, request.speed)
            stream.stopwatch.note_token()
            stream.put(AudioDelta(pcm))
        stream.finish(Usage())
