"""Reads the address of a model's page on the Hub, as a browser shows it, as the model's name."""

import os
import re
from urllib.parse import parse_qs, unquote

from triptych.models.gguf import naming

HOST = re.compile(r"(https?://)?(www\.)?(huggingface|hf)\.co/", re.IGNORECASE)
ADDRESS = re.compile(r"(?P<path>[^?#]*)(\?(?P<query>[^#]*))?(#.*)?", re.DOTALL)
PAGE = re.compile(
    r"(?P<repo>[^/]+(/(?!(tree|blob|resolve)/main\b)[^/]+)?)"
    r"(/(?P<view>tree|blob|resolve|raw|blame|commits?)/(?P<revision>refs/\w+/[^/]+|[^/]+)(/(?P<inside>.+))?"
    r"|/(discussions|settings)(/.*)?)?"
)
NOT_MODELS = ("blog", "buckets", "collections", "datasets", "docs", "models", "papers", "posts", "spaces")
VOICE = re.compile(  # in the repositories that voices' names stand for
    r"rhasspy/piper-voices:.*/([\w-]+)\.onnx(?:\.json)?|onnx-community/Kokoro-82M-v1\.0-ONNX:voices/(\w+)\.bin"
)


def is_hub_url(name: str) -> bool:
    return _after_host(name) is not None


def name_in_url(name: str) -> str:
    """`owner/name`, with any `@revision` and `:file`. What is not the address of a model comes back as it is."""
    address = ADDRESS.fullmatch(_after_host(name) or "")
    page = address and PAGE.fullmatch(address["path"].rstrip("/"))
    if not (address and page) or page["repo"].partition("/")[0] in NOT_MODELS:
        return name
    repo, revision, inside = (unquote(page[part] or "") for part in ("repo", "revision", "inside"))
    inside = parse_qs(address["query"] or "").get("show_file_info", [inside])[0]
    if voice := VOICE.fullmatch(f"{repo}:{inside}"):
        return voice[1] or voice[2]
    model = repo if revision in ("", "main") else f"{repo}@{revision}"
    if inside.lower().endswith(".gguf"):
        return f"{model}:{naming.parts_of(inside)[0]}"
    if page["view"] == "tree" and inside:  # large GGUF models lie in folders that are named after their tags
        return f"{model}:{inside}" if naming.TAG.fullmatch(inside) else name
    return name if "/" in inside else model  # a subfolder may hold another model than the repository's own


def _after_host(name: str) -> str | None:
    name, mirror = name.strip(), os.getenv("HF_ENDPOINT", "").rstrip("/")
    if mirror and name.startswith(f"{mirror}/"):
        return name[len(mirror) + 1 :]
    return name[host.end() :] if (host := HOST.match(name)) else None
