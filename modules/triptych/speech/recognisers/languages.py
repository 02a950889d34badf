"""Languages as people name them."""

from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE


def as_code(language: str) -> str:
    """From a code, a locale such as en-US, or an English name."""
    given = language.lower().strip()
    return TO_LANGUAGE_CODE.get(given, given.replace("_", "-").partition("-")[0])


def as_name(code: str | None) -> str:
    return LANGUAGES.get(code, code) if code else "unknown"
