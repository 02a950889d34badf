"""The current conversation and settings as code that runs as shown."""

import json
import pprint
import shlex
from typing import Any

from triptych.ui.asking import Json

CLIENT_OPTIONS = ("model", "temperature", "max_tokens", "seed")


def snippet(style: str, body: Json, url: str, needs_key: bool) -> str:
    """`body` is a chat request. The key is never shown: the code reads it from the environment."""
    key = 'os.environ["TRIPTYCH_API_KEY"]'
    imports = "import os\n\n" if needs_key else ""
    calls = "tools" in body
    if style == "curl":
        authorization = '  -H "Authorization: Bearer $TRIPTYCH_API_KEY" \\\n' if needs_key else ""
        return (
            f"curl {shlex.quote(url + '/v1/chat/completions')} \\\n{authorization}"
            f"  -H 'Content-Type: application/json' \\\n  --data-binary @- <<'JSON'\n{json.dumps(body, indent=2)}\nJSON"
        )
    if style == "openai":
        return (
            f"{imports}from openai import OpenAI\n\n"
            f"client = OpenAI(base_url={url + '/v1'!r}, api_key={key if needs_key else repr('none')})\n"
            f"reply = client.chat.completions.create({_arguments(body)})\n"
            f"message = reply.choices[0].message\nprint({'message.tool_calls or ' * calls}message.content)"
        )
    if style == "gradio_client":
        *history, last = body["messages"]
        options = {name: body[name] for name in CLIENT_OPTIONS if name in body}
        plain = last["role"] == "user" and isinstance(last["content"], str)
        arguments = {"message": last["content"] if plain else "", "history": history if plain else body["messages"]}
        if body["messages"][0]["role"] != "system":  # or the server's own would be used
            arguments["system"] = ""
        lost = sorted(body.keys() - options.keys() - {"messages"})
        note = f"# This endpoint has no {' or '.join(lost)}; the other three styles do.\n" if lost else ""
        return (
            f"{imports}from gradio_client import Client\n\n"
            f"client = Client({url!r}{f', auth=({chr(34)}user{chr(34)}, {key})' if needs_key else ''})\n{note}"
            f"text = client.predict({_arguments(arguments | options | {'api_name': '/chat'})})\nprint(text)"
        )
    printing = 'for text in reply:\n    print(text, end="")' + "\nprint(*reply.tool_calls)" * calls
    return f"import triptych\n\nreply = triptych.chat({_arguments(body)})\n{printing}"


def _arguments(values: dict[str, Any]) -> str:
    lines = (f"{name}={pprint.pformat(value, width=88, sort_dicts=False)}," for name, value in values.items())
    return "".join("\n    " + line.replace("\n", "\n        ") for line in lines) + "\n"
