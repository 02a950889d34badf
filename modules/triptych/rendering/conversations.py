"""A saved conversation for people to read: the turns that are shown, as plain text or as Markdown."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from triptych.home.messages import children_by_parent, text_of, title_of

Json = dict[str, Any]
SPEAKERS = {"user": "You", "assistant": "Assistant", "tool": "Tool", "system": "System", "developer": "System"}
KINDS = {"image_url": "a picture", "video_url": "a video", "input_audio": "a recording"}
ENDINGS = {"cancelled": "stopped", "length": "cut off"}


def as_text(summary: Json, line: list[Json], turns: list[Json]) -> str:
    """`line` is those of `turns` to show."""
    blocks = [f"{one_line(title_of(summary))}\n{summary['id']}  {when(summary)}"]
    for speaker, message, details in _entries(summary, line, turns):
        thought = [f"[Reasoning: {reasoning.strip()}]"] if (reasoning := message.get("reasoning_content")) else []
        lines = [*(f"[Attached: {name}]" for name in _attachments(message)), *thought, text_of(message).strip("\n")]
        lines += [f"[Calls {call}]" for call in _calls(message)] + [f"[{each}]" for each in _remarks(details)]
        blocks.append("\n".join([f"--- {speaker}", *filter(None, lines)]))
    return "\n\n".join(blocks) + "\n"


def as_markdown(summary: Json, line: list[Json], turns: list[Json]) -> str:
    """What was said is Markdown already. Titles, names and tools' words are kept from becoming any."""
    blocks = [f"# {_escaped(title_of(summary))}", f"{when(summary)}, {_escaped(summary['id'])}"]
    for speaker, message, details in _entries(summary, line, turns):
        blocks += [f"## {_escaped(speaker)}", *(f"*Attached: {_escaped(name)}*" for name in _attachments(message))]
        if reasoning := message.get("reasoning_content"):
            blocks.append("\n".join(f"> {each}" for each in reasoning.strip().split("\n")))
        text = text_of(message).strip("\n")
        blocks += [_fenced(text) if message["role"] == "tool" else _with_fences_closed(text)] if text else []
        blocks += [*map(_fenced, _calls(message)), *(f"*{_escaped(each)}*" for each in _remarks(details))]
    return "\n\n".join(blocks) + "\n"


def when(summary: Json) -> str:
    try:
        return datetime.fromtimestamp(summary["updated"] / 1000).strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError, OSError):  # an imported file may give any number
        return "-"


def one_line(text: str) -> str:
    return " ".join(text.split())


def _entries(summary: Json, line: list[Json], turns: list[Json]) -> Iterator[tuple[str, Json, Json]]:
    if summary.get("system"):
        yield "System", {"role": "system", "content": summary["system"]}, {}
    children = children_by_parent(turns)
    for turn in line:
        message, details = turn["message"], turn.get("details", {})
        versions = [each["id"] for each in children[turn["parent"]]]
        version = f"version {versions.index(turn['id']) + 1} of {len(versions)}" * (len(versions) > 1)
        notes = [details.get("model"), details.get("label"), ENDINGS.get(details.get("finish_reason")), version]
        speaker, noted = SPEAKERS.get(message["role"], "Unknown"), one_line(", ".join(filter(None, notes)))
        yield f"{speaker} ({noted})" if noted else speaker, message, details


def _attachments(message: Json) -> Iterator[str]:
    for part in content if isinstance(content := message.get("content"), list) else ():
        if part.get("type") != "text":
            file = part["file"] if isinstance(part.get("file"), dict) else {}
            yield one_line(str(file.get("filename") or file.get("file_url") or KINDS.get(part.get("type"), "a file")))


def _calls(message: Json) -> list[str]:
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [f"{function['name']}({function.get('arguments') or ''})" for function in functions]


def _remarks(details: Json) -> list[str]:
    unread = (f"Not read in {each}" for each in details.get("unread", ()))
    return [one_line(each) for each in (details.get("sources"), *unread, details.get("error")) if each]


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>#&!|~$]", r"\\\g<0>", one_line(text))


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"


def _with_fences_closed(text: str) -> str:
    """An answer that was stopped inside its code would else take in all that follows."""
    opening = ""
    for fence, rest in re.findall(r"^(`{3,}|~{3,})(.*)", text, re.MULTILINE):
        if not opening and "`" not in rest:
            opening = fence
        elif opening and fence.startswith(opening) and not rest.strip():
            opening = ""
    return f"{text}\n{opening}" if opening else text
