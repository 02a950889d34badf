"""The Audio tab: a spoken conversation, a file's transcript, and text read aloud."""

from collections.abc import AsyncIterator, Callable
from importlib.util import find_spec
from typing import Any

import gradio as gr

from triptych.flows.call.call_options import SPOKEN_MANNER
from triptych.generation import Generation
from triptych.media import sound_files, subtitles
from triptych.ui import audio_requests
from triptych.ui.interaction import Composer, example_at
from triptych.ui.live_request import PRIVATE, LiveRequest, address_of, following
from triptych.ui.panel import Example, Panel
from triptych.ui.uploads import STATIC, Files

TALK, TRANSCRIBE, READ = "Talk", "Transcribe", "Read aloud"
EXAMPLES = (("capital.mp3", "What is the capital of France?"), ("tea.mp3", "How do I make a good cup of tea?"))


def build(generation: Generation, files: Files) -> None:
    modes: dict[str, Callable[[], None]] = {
        TALK: lambda: _talk(generation),
        TRANSCRIBE: lambda: _transcribe(generation, files),
        READ: lambda: _read_aloud(generation, files),
    }
    mode = gr.Radio(list(modes), value=TALK, show_label=False, container=False, elem_classes="modes")
    for name, build_mode in modes.items():
        with gr.Column(elem_classes=["mode", *([] if name == TALK else ["away"])]):
            build_mode()
    # Switched in the browser, so that a conversation keeps running out of sight.
    mode.change(None, mode, js=f"(mode) => {{ triptych.showMode({list(modes)}.indexOf(mode)); }}", **PRIVATE)


def _talk(generation: Generation) -> None:
    examples = [Example(f"\U0001f50a {words}") for _, words in EXAMPLES]
    panel = Panel("audio", generation, "Record or upload a question, or play one of these.", examples)
    microphone = gr.Audio(
        label="Speak",
        sources=["microphone", "upload"],
        type="filepath",
        editable=False,
        show_label=False,
        elem_classes="microphone",
    )
    with gr.Row(elem_classes="options"):
        can_speak = bool(find_spec("piper") or generation.catalog.roles["voice"].url)
        aloud = gr.Checkbox(can_speak, label="Speak the answers", container=False)
        panel.add_buttons(None)
    microphone.change(inputs=microphone, **panel.call("act({action: 'send'}, Boolean(value))"))
    microphone.start_recording(**panel.call("stop()"))

    def read(values: list[Any], example: int | None, visitor: gr.Request) -> LiveRequest | str:
        file = values[0] if example is None else STATIC / example_at(EXAMPLES, example)[0]
        return audio_requests.transcription(generation, visitor, file) if file else ""

    def extras(values: list[Any]) -> dict[str, Any]:
        return {"modalities": ["text", "audio"]} if values[1] else {}

    composer = Composer([microphone, aloud], read, holding=lambda _: None, extras=extras)
    panel.finish(composer, generation.chat_models(), generation.settings.system_prompt or SPOKEN_MANNER)


def _transcribe(generation: Generation, files: Files) -> None:
    file = gr.File(label="A recording or a video", height=150)
    gr.Examples([str(STATIC / name) for name, _ in EXAMPLES], file, api_visibility="private", cache_examples=False)
    with gr.Row(elem_classes="options"):
        language = gr.Textbox(label="Language", placeholder="Language (optional)", container=False, max_lines=1)
        translate = gr.Checkbox(label="Translate into English", container=False)
    with gr.Row(elem_classes="options"):
        start, stop = _start_and_stop("Transcribe")
    transcript = gr.Textbox(label="Transcript", lines=8, max_lines=18, interactive=False, buttons=["copy"])
    with gr.Row(elem_classes="options"):
        downloads = [
            gr.DownloadButton(f"Download .{kind}", interactive=False, size="md") for kind in ("txt", "srt", "vtt")
        ]

    async def transcribe_file(
        path: str | None, spoken: str, english: bool, visitor: gr.Request
    ) -> AsyncIterator[list[Any]]:
        with audio_requests.transcription(generation, visitor, path, spoken, english) as live:
            async for _ in following(live):
                lines = "\n".join(
                    f"[{subtitles.clock(each.start)[:8]}] {each.text.strip()}" for each in live.answer.segments
                )
                yield [
                    gr.update(value=lines, label=live.stream.progress() or "Transcript"),
                    *[gr.update(interactive=False)] * 3,
                ]
        live.raise_failure()
        texts = {
            "txt": live.answer.transcript,
            "srt": subtitles.srt(live.answer.segments),
            "vtt": subtitles.vtt(live.answer.segments),
        }
        saved = [files.save(address_of(visitor), text.encode(), f"transcript.{kind}") for kind, text in texts.items()]
        label = "Transcript" if lines else "No speech was heard"
        yield [gr.update(value=lines, label=label), *(gr.update(value=each, interactive=True) for each in saved)]

    running = start.click(transcribe_file, [file, language, translate], [transcript, *downloads], **PRIVATE)
    stop.click(lambda: gr.update(label="Transcript (stopped)"), None, transcript, cancels=running, **PRIVATE)


def _read_aloud(generation: Generation, files: Files) -> None:
    text = gr.Textbox(label="Text", placeholder="Type or paste what should be read", lines=5, max_lines=14)
    gr.Examples(
        ["The lighthouse keeper climbed the stairs, and lit the lamp."],
        text,
        api_visibility="private",
        cache_examples=False,
    )
    with gr.Row():
        voice = gr.Textbox(
            generation.catalog.roles["voice"].name,
            label="Voice",
            info="Any Piper or Kokoro voice, by name.",
            max_lines=1,
        )
        speed = gr.Slider(0.5, 2, 1, step=0.05, label="Speed")
    with gr.Row(elem_classes="options"):
        start, stop = _start_and_stop("Read aloud")
    player = gr.Audio(label="Speech", autoplay=True, interactive=False, buttons=["download"])

    async def read(words: str, name: str, pace: float, visitor: gr.Request) -> AsyncIterator[Any]:
        with audio_requests.speech(generation, visitor, words, name, pace) as live:
            async for _ in following(live):
                seconds = len(live.answer.pcm) / 2 / sound_files.SPEECH_RATE
                yield gr.update(value=None, label=live.stream.progress() or f"Speaking: {seconds:.0f} s so far")
        live.raise_failure()
        sound = files.save(address_of(visitor), sound_files.wav(bytes(live.answer.pcm)), "speech.wav")
        yield gr.update(value=sound, label="Speech")

    running = start.click(read, [text, voice, speed], player, **PRIVATE)
    stop.click(lambda: gr.update(value=None, label="Speech"), None, player, cancels=running, **PRIVATE)


def _start_and_stop(label: str) -> tuple[gr.Button, gr.Button]:
    start = gr.Button(label, variant="primary", size="md", scale=0, min_width=120)
    return start, gr.Button("Stop", size="md", scale=0, min_width=72)
