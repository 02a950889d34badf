"""The chat template that --chat-template, or `chat_template` in --config, gives or names."""

import json
from pathlib import Path

from triptych.errors import ModelLoadError
from triptych.media.local_files import as_text


def read_template(setting: str | None) -> str | None:
    """`setting` is Jinja, or a file: Jinja again, a chat_template.json or a tokenizer_config.json."""
    if setting is None or _is_jinja(setting):
        return setting
    try:
        text = as_text(Path(setting).expanduser().read_bytes())
    except (OSError, ValueError) as error:
        raise ModelLoadError(f"--chat-template is neither a Jinja template nor a readable file: {error}.") from None
    template = _out_of_json(text, setting)
    if not _is_jinja(template):
        raise ModelLoadError(f"--chat-template {setting} is no Jinja template: it holds neither '{{{{' nor '{{%'.")
    return template


def _is_jinja(text: str) -> bool:
    return "{{" in text or "{%" in text


def _out_of_json(text: str, path: str) -> str:
    try:
        document = json.loads(text)
    except ValueError as error:
        if path.lower().endswith(".json"):
            raise ModelLoadError(f"--chat-template {path} is not valid JSON: {error}.") from None
        return text
    match document.get("chat_template") if isinstance(document, dict) else document:
        case str(template) | {"default": str(template)}:
            return template
        case [*named]:
            for each in named:
                match each:
                    case {"name": "default", "template": str(template)}:
                        return template
            raise ModelLoadError(f"--chat-template {path} lists no template named 'default'.")
    raise ModelLoadError(f"--chat-template {path} holds no 'chat_template'. Is there a chat_template.jinja beside it?")
