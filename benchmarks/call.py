"""Live calls by the `openai` package, with recordings played in real time (pip install jiwer).

    python benchmarks/call.py FOLDER [--turns 24] [--calls 1 2 3] [--semantic] [--hours 1] [Triptych's own flags]

FOLDER holds recordings, each beside a .txt file of its words. Times are from the true end of speech: the last 10 ms
that come within 30 dB of the loudest. The caller hears each answer out, for at most five seconds, and then speaks
over it. With --hours, one call goes as fast as it can for that much sound, and the server's memory is printed.
"""

import argparse
import asyncio
import base64
import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import openai
import psutil
import soxr
from timing import started
from word_errors import known_recordings, word_error_rate

RATE, CHUNK = 24_000, 480
STAGES = {
    "input_audio_buffer.speech_stopped": "The turn is over",
    "conversation.item.input_audio_transcription.completed": "Its words are known",
    "response.output_audio_transcript.delta": "The answer's first word",
    "response.output_audio.delta": "Its first sound",
}
Clip = tuple[np.ndarray, str]


def trimmed(sound: np.ndarray) -> np.ndarray:
    """From the first of its speech to the last."""
    samples = (soxr.resample(sound, 16000, RATE).clip(-1, 1) * 32767).astype("<i2")
    levels = samples[: len(samples) // 240 * 240].reshape(-1, 240).std(axis=1)
    loud = np.flatnonzero(levels > levels.max() / 10**1.5)
    return samples[loud[0] * 240 : (loud[-1] + 1) * 240]


class Caller:
    def __init__(self, connection: Any, figures: dict[str, list[Any]]) -> None:
        self._connection, self._figures = connection, figures
        self._seen: list[tuple[float, Any]] = []
        self._clock, self._room = time.perf_counter(), np.random.default_rng(0)

    async def listen(self) -> None:
        async for event in self._connection:
            self._seen.append((time.perf_counter(), event))
            if event.type == "error":
                raise SystemExit(event.error.message)

    async def play(self, samples: np.ndarray, in_real_time: bool = True) -> None:
        """A chunk is sent once it has all been spoken."""
        for chunk in np.split(samples, range(CHUNK, len(samples), CHUNK)):
            self._clock += len(chunk) / RATE
            await asyncio.sleep(self._clock - time.perf_counter() if in_real_time else 0)
            noisy = (chunk + self._room.normal(0, 20, len(chunk))).clip(-32768, 32767).astype("<i2")
            await self._connection.input_audio_buffer.append(audio=base64.b64encode(noisy.tobytes()).decode())

    async def turn(self, clip: Clip) -> None:
        self._seen.clear()
        began = self._clock
        await self.play(clip[0])
        ended = self._clock
        while not (sounds := self._of_last_turn("response.output_audio.delta", ended)):
            await self.play(np.zeros(CHUNK))
            if self._clock > ended + 30:
                raise SystemExit(f"No answer to {clip[1]!r}.")
        while self._clock < sounds[0][0] + 5 and (
            not self._of_last_turn("response.done", ended) or self._clock < self._played(ended)[0]
        ):
            await self.play(np.zeros(CHUNK))
        for kind, stage in STAGES.items():
            self._figures[stage].append(self._of_last_turn(kind, ended)[0][0] - ended)
        onset = next(at for at, event in self._seen if event.type == "input_audio_buffer.speech_started")
        self._figures["From the start of speech to `speech_started`"].append(onset - began)
        self._figures["Gaps in the answer's sound"].append(self._played(ended)[1])
        words = [event.transcript for _, event in self._seen if event.type.endswith("transcription.completed")]
        self._figures["words"].append((clip[1], " ".join(words)))

    async def rush(self, clip: Clip) -> None:
        self._seen.clear()
        await self.play(np.concatenate([clip[0], np.zeros(5 * RATE)]), in_real_time=False)
        while not self._of_last_turn("response.done", 0):
            await asyncio.sleep(0.02)

    def _of_last_turn(self, kind: str, since: float) -> list[tuple[float, Any]]:
        """A recording with long pauses in it is several turns."""
        edges = [at for at, (_, event) in enumerate(self._seen) if event.type.startswith("input_audio_buffer.speech")]
        if not edges or self._seen[edges[-1]][1].type.endswith("started"):
            return []
        return [(at, event) for at, event in self._seen[edges[-1] :] if event.type == kind and at > since - 0.3]

    def _played(self, since: float) -> tuple[float, float]:
        """When a player would run out, and how long it would have waited on the way."""
        sounds = self._of_last_turn("response.output_audio.delta", since)
        ends, gaps = sounds[0][0], 0.0
        for at, event in sounds:
            ends, gaps = max(ends, at) + len(event.delta) * 3 / 8 / RATE, gaps + max(0, at - ends)
        return ends, gaps


async def call(url: str, detection: dict[str, Any], figures: dict[str, list[Any]], talk: Any, **session: Any) -> None:
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none").realtime.connect(model="gpt-realtime") as line:
        await line.session.update(
            session={"type": "realtime", "audio": {"input": {"turn_detection": detection}}, **session}
        )
        caller = Caller(line, figures)
        listening = asyncio.create_task(caller.listen())
        await talk(caller)
        listening.cancel()


async def timed(url: str, clips: list[Clip], detection: dict[str, Any], calls: int, turns: int) -> None:
    figures: dict[str, list[Any]] = defaultdict(list)

    async def talk(caller: Caller, number: int) -> None:
        await caller.play(np.zeros(int((1 + 8 * number / calls) * RATE)))
        for turn in range(-(-turns // calls)):
            await caller.turn(clips[(turn * calls + number) % len(clips)])

    await asyncio.gather(*(call(url, detection, figures, lambda caller, n=n: talk(caller, n)) for n in range(calls)))
    truths, heard = zip(*figures.pop("words"), strict=True)
    errors = word_error_rate(list(truths), list(heard))
    print(f"\n| {calls} at once, {len(heard)} turns, {errors:.1%} word errors | Median | 90% |")
    for stage, seconds in figures.items():
        print(f"| {stage} | {statistics.median(seconds):.2f} s | {np.quantile(seconds, 0.9):.2f} s |", flush=True)


async def long_call(
    url: str, clips: list[Clip], detection: dict[str, Any], hours: float, server: psutil.Process
) -> None:
    async def talk(caller: Caller) -> None:
        seconds, turn = 0.0, 0
        for tenth in range(1, 11):
            while seconds < tenth * 360 * hours:
                await caller.rush(clip := clips[turn % len(clips)])
                seconds, turn = seconds + len(clip[0]) / RATE + 5, turn + 1
            held = f"{server.memory_info().rss / 1e6:.0f} MB, {server.num_threads()} threads"
            print(f"| {seconds / 60:.0f} minutes, {turn} turns | {held} |", flush=True)

    await call(url, detection, defaultdict(list), talk, max_output_tokens=16)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--turns", type=int, default=24)
    parser.add_argument("--calls", type=int, nargs="+", default=[1])
    parser.add_argument("--semantic", action="store_true")
    parser.add_argument("--hours", type=float)
    given, flags = parser.parse_known_args()
    clips = [(trimmed(sound), words) for sound, words in known_recordings(given.folder)]
    detection = {"type": "semantic_vad"} if given.semantic else {"type": "server_vad", "silence_duration_ms": 300}
    with started("--device", "cpu", *flags) as (url, process):
        await call(url, detection, defaultdict(list), lambda caller: caller.rush(clips[0]))  # which loads the models
        if given.hours:
            return await long_call(url, clips, detection, given.hours, psutil.Process(process.pid))
        for calls in given.calls:
            await timed(url, clips, detection, calls, given.turns)


if __name__ == "__main__":
    asyncio.run(main())
