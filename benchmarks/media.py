"""Pictures and speech, with faster-whisper as the peer (pip install faster-whisper jiwer).

    python benchmarks/media.py FOLDER

FOLDER holds recordings, each beside a .txt file of its words.
"""

import argparse
import base64
import io
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jiwer
import numpy as np
import psutil
from faster_whisper import WhisperModel, decode_audio
from PIL import Image
from timing import Server, medians, started, user

from triptych.media.sound_files import wav


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def transcribe(server: Server, data: bytes) -> str:
    return server.client.audio.transcriptions.create(model="whisper-1", file=("sound", data), timeout=3600).text


def against_peer(server: Server, recordings: list[Path], peer_model: str) -> None:
    peer = WhisperModel(peer_model, device="cpu", compute_type="float32", cpu_threads=psutil.cpu_count(logical=False))
    engines: dict[str, Callable[[Path], str]] = {
        "Triptych": lambda path: transcribe(server, path.read_bytes()),
        "faster-whisper": lambda path: "".join(each.text for each in peer.transcribe(str(path), beam_size=1)[0]),
    }

    def plain(text: str) -> str:
        return " ".join(re.sub(r"[^a-z' ]", " ", text.lower().replace("mr.", "mister")).split())

    truth = [plain(path.with_suffix(".txt").read_text()) for path in recordings]
    errors = {name: jiwer.wer(truth, [plain(hear(path)) for path in recordings]) for name, hear in engines.items()}
    times = medians(
        3, **{name: partial(seconds, lambda h=hear: list(map(h, recordings))) for name, hear in engines.items()}
    )
    for name in engines:
        print(f"| {name}, {len(recordings)} recordings | {times[name]:.1f} s, word error rate {errors[name]:.1%} |")


def picture_follow_up(server: Server) -> None:
    for _ in range(2):  # the first loads the model
        file = io.BytesIO()
        Image.effect_noise((48, 32), 80).resize((1800, 1200)).save(file, "JPEG")
        url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        chat = [user([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What is this?"}])]
        first = server.ask(chat, 12)
        second = server.ask([*chat, {"role": "assistant", "content": first.text}, user("What colour is it?")], 4)
    print(f"| First token on a picture, then on a follow-up | {first.first_token:.2f} s, {second.first_token:.2f} s |")


def voice_turn(server: Server) -> None:
    def question(words: str) -> bytes:
        return wav(
            server.client.audio.speech.create(model="tts-1", voice="alloy", input=words, response_format="pcm").content
        )

    def first_sound(sound: bytes) -> None:
        part = {"type": "input_audio", "input_audio": {"data": base64.b64encode(sound).decode(), "format": "wav"}}
        with server.client.chat.completions.create(
            model="default", messages=[user([part])], modalities=["text", "audio"], stream=True, temperature=0
        ) as chunks:
            next(chunk for chunk in chunks if "data" in (chunk.choices[0].delta.to_dict().get("audio") or {}))

    for words in (
        "Can you tell me why the sky is blue in the daytime?",
        "How do I make a really good cup of black tea?",
        "What is the tallest mountain in the whole world?",
    ):
        sound = question(words)
        heard, answered = seconds(partial(transcribe, server, sound)), seconds(partial(first_sound, sound))
        print(
            f"| A question of {len(sound) / 48000:.1f} s: transcript, first sound | {heard:.2f} s, {answered:.2f} s |"
        )
        time.sleep(1)


def long_recordings(server: Server, recordings: list[Path], process: psutil.Process) -> None:
    speech = np.concatenate([np.pad(decode_audio(str(path)), (0, 8000)) for path in recordings])
    for minutes in (6, 60):
        sound = wav((np.resize(speech, minutes * 60 * 16000) * 32767).astype("<i2").tobytes(), 16000)
        began = time.perf_counter()
        words = len(transcribe(server, sound).split())
        figures = (
            f"{time.perf_counter() - began:.0f} s, {words} words, {process.memory_info().rss / 1e6:.0f} MB resident"
        )
        print(f"| {minutes} minutes of speech | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer-model", default="base", help="faster-whisper's name or folder for whisper-base")
    given = parser.parse_args()
    recordings = sorted(path for path in given.folder.iterdir() if path.suffix != ".txt")
    print("| | |\n|---|---|")
    with started("--device", "cpu") as (url, process):
        server = Server(f"{url}/v1", "default")
        server.ask("Hello", 2)
        against_peer(server, recordings, given.peer_model)
        picture_follow_up(server)
        voice_turn(server)
        long_recordings(server, recordings, psutil.Process(process.pid))


if __name__ == "__main__":
    main()
