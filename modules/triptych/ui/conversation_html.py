"""A conversation as HTML. Buttons carry `data-action`, which panel.js acts on."""

from collections.abc import Callable
from html import escape
from typing import Any

from triptych.rendering import markdown, tokens
from triptych.rendering.terminal import printable
from triptych.types import ToolCall
from triptych.ui.conversation import Conversation, Details, Turn

MARKDOWN_A_THREAD = 300_000  # characters; answers before the newest this many are shown as plain text
Render = Callable[[str], str]


def thread_html(conversation: Conversation, answering: bool = False) -> str:
    """While `answering`, the last turn shown is not the conversation's last."""
    turns, awaited = conversation.turns, None if answering else conversation.awaited_call
    left_out = next((turn.details.messages_left_out for turn in reversed(turns) if turn.details.model), 0)
    has_pictures = any(part["type"] == "image_url" for turn in turns for part in turn.parts)
    pieces, unshown = [], sum(map(_characters, turns))
    for index, turn in enumerate(turns):
        render = markdown.to_html if unshown <= MARKDOWN_A_THREAD else markdown.as_plain
        unshown -= _characters(turn)
        last = index == len(turns) - 1 and not answering
        if left_out and index == left_out:
            pieces.append(
                f'<p class="left-out-note">The {left_out} faded messages above were left out '
                "to fit the model's context.</p>"
            )
        if turn.details.rivals and last:
            contenders = enumerate([turn, *turn.details.rivals])
            rivals = [_answer(each, [_button("keep", "Keep this one", choice=at)], render) for at, each in contenders]
            again = _button("retry", "Retry") + _button("undo", "Undo")
            body = f'{_side_by_side(rivals)}<div class="actions">{again}</div>'
        elif turn.role == "assistant":
            body = _answer(turn, _answer_buttons(turn, last, has_pictures), render)
        elif turn.role == "tool" and turn.details.label:
            body = _result(turn, last)
        else:
            body = _question(turn, last)
        classes = f"turn {turn.role}" + (" left-out" if index < left_out else "")
        pieces.append(f'<article class="{classes}" data-index="{index}">{body}</article>')
    return "".join(pieces) + (_approval(awaited) if awaited else "")


def live_html(answers: list[tuple[Turn, str]]) -> str:
    """Answers that are being written, each with what it is waiting for."""
    shown = []
    for turn, waiting in answers:
        begun = turn.text or turn.message.get("reasoning_content")
        status = f'<p class="waiting" role="status">{escape(waiting)}</p>' if waiting or not begun else ""
        content = _content(turn, markdown.to_html_once, live=True)
        shown.append(f'<div class="answer">{_label(turn.details)}{content}{status}</div>')
    return f'<article class="turn assistant">{_side_by_side(shown) if len(shown) > 1 else shown[0]}</article>'


def _characters(turn: Turn) -> int:
    answers = [turn, *turn.details.rivals] if turn.role == "assistant" else []
    return sum(len(each.text) + len(each.message.get("reasoning_content") or "") for each in answers)


def _side_by_side(answers: list[str]) -> str:
    return f'<div class="compare">{"".join(answers)}</div>'


def _button(action: str, label: str, **data: int) -> str:
    attributes = "".join(f' data-{name}="{value}"' for name, value in data.items())
    return f'<button type="button" data-action="{action}"{attributes}>{label}</button>'


def _label(details: Details) -> str:
    return f'<p class="label">{escape(details.label)}</p>' if details.label else ""


def _question(turn: Turn, last: bool) -> str:
    attachments = "".join(
        f'<img data-part="{at}" alt="Attached picture">'
        if part["type"] == "image_url"
        else f'<span class="file">{escape(_name_of(part))}</span>'
        for at, part in enumerate(turn.parts)
        if part["type"] != "text"
    )
    label = "" if turn.role == "user" else f'<p class="label">{turn.role.capitalize()}</p>'
    buttons = [_button("copy", "Copy"), _button("edit", "Edit")]
    buttons += [_button("retry", "Retry"), _button("undo", "Undo")] if last else []
    return (
        f'<div class="bubble">{label}<div class="pictures">{attachments}</div>'
        f'<div class="text">{escape(turn.text)}</div></div>'
        f'<div class="actions">{"".join(buttons)}</div>'
    )


def _name_of(part: dict[str, Any]) -> str:
    file = part.get("file")
    return str((file if isinstance(file, dict) else part).get("filename") or part["type"])


def _result(turn: Turn, last: bool) -> str:
    buttons = _button("retry", "Retry") + _button("undo", "Undo") if last else ""
    return (
        f'<details class="step"><summary>{escape(turn.details.label)}</summary>'
        f'<div class="text">{escape(turn.text)}</div></details><div class="actions">{buttons}</div>'
    )


def _approval(call: ToolCall) -> str:
    return (
        f'<div class="approval" role="group" aria-label="Tool call"><p>Run <code>{escape(call.name)}</code> with '
        f"<code>{escape(printable(call.arguments))}</code>?</p>"
        f'<div class="actions">{_button("approve", "Run")}{_button("decline", "Decline")}</div></div>'
    )


def _answer_buttons(turn: Turn, last: bool, has_pictures: bool) -> list[str]:
    buttons = [_button("copy", "Copy"), _button("edit", "Edit")]
    if last:
        buttons += [_button("retry", "Retry"), _button("undo", "Undo")]
        buttons += (
            [_button("continue", "Continue")]
            if turn.text and turn.details.finish_reason in ("length", "cancelled")
            else []
        )
        buttons += [_button("closer", "Look closer")] if has_pictures else []
    return buttons + ([_button("tokens", "Tokens")] if turn.details.tokens else [])


def _answer(turn: Turn, buttons: list[str], render: Render) -> str:
    details = turn.details
    error = f'<p class="error" role="alert">{escape(details.error)}</p>' if details.error else ""
    cited = f'<p class="sources">{escape(details.sources)}</p>' if details.sources else ""
    return (
        f'<div class="answer">{_label(details)}{_content(turn, render)}{cited}'
        f"{tokens.to_html(details.tokens, clickable=True) if details.tokens and not details.label else ''}{error}"
        f'<div class="footer"><div class="actions">{"".join(buttons)}</div>'
        f'<p class="stats">{escape(_stats(details))}</p></div></div>'
    )


def _content(turn: Turn, render: Render, live: bool = False) -> str:
    text, reasoning = turn.text, turn.message.get("reasoning_content") or ""
    if not reasoning and text.lstrip().startswith("<think>"):  # from a file, or a server that does not split it off
        reasoning, _, text = text.lstrip().removeprefix("<think>").partition("</think>")
    title = "Thinking\u2026" if live and not text else "Reasoning"
    folded = (
        f'<details class="reasoning"><summary>{title}</summary>{render(reasoning)}</details>'
        if reasoning.strip()
        else ""
    )
    body = f"<pre><code>{escape(text)}</code></pre>" if text.startswith(('{"', '[{"')) else render(text)
    calls = "".join(_call(call["function"], turn.details, live) for call in turn.message.get("tool_calls") or ())
    return f'{folded}<div class="markdown">{body}</div>{calls}'


def _call(function: dict[str, Any], details: Details, live: bool) -> str:
    call = f"{function['name']}({function.get('arguments', '')})"
    by_hand = not live and function["name"] not in details.runnable
    label = f'<p class="label">Tool call{": the next message is its result" * by_hand}</p>'
    return f'<div class="call">{label}<code>{escape(call)}</code></div>'


def _stats(details: Details) -> str:
    context = (
        f"{details.context_used:,} of {details.context_length:,}"
        if details.context_length
        else f"{details.context_used:,}"
    )
    facts = [
        {"length": "cut off", "cancelled": "stopped"}.get(details.finish_reason),
        details.model.rstrip("/").rpartition("/")[2],
        details.first_token_ms and f"first token {details.first_token_ms / 1000:.2f} s",
        details.tokens_per_second and f"{details.tokens_per_second:.0f} tokens/s",
        details.context_used and f"context {context}",
    ]
    return " \u00b7 ".join(str(fact) for fact in facts if fact)
