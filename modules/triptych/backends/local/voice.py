"""Reads text aloud a sentence at a time."""

from triptych.backends.local.worker import Task, TurnTakingBackend
from triptych.speech.voices.phoneme_voice import PhonemeVoice
from triptych.streams.stream import Stream
from triptych.types import AudioDelta, SpeechRequest, Usage


class SpeechBackend(TurnTakingBackend):
    def __init__(self, voice: PhonemeVoice) -> None:
        self._voice = voice
        super().__init__()

    def speak(self, request: SpeechRequest, stream: Stream) -> None:
        self.submit(self._work(request, stream), stream)

    def _work(self, request: SpeechRequest, stream: Stream) -> Task:
        for count, breath in enumerate(self._voice.breaths(request.text, request.speed)):
            if count:
                yield
            pcm = self._voice.say(breath, request.speed)
            stream.stopwatch.note_token()
            stream.put(AudioDelta(pcm))
        stream.finish(Usage())
