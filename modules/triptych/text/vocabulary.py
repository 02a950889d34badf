"""A tokenizer that many threads can share."""

import copy
import sys
import threading
from collections.abc import Collection, Sequence
from typing import Any

from tokenizers import decoders
from tokenizers.decoders import DecodeStream

from triptych.errors import ContextLengthError, ModelLoadError

REPLACEMENT = "\ufffd"
# Real text averages four characters a token. Past this many, it is refused without being tokenized.
MOST_CHARACTERS_A_TOKEN = 32


class Vocabulary:
    """Encoding changes a tokenizer's settings, so it takes `lock`. Decoding only reads."""

    def __init__(self, tokenizer: Any, size: int, context_length: int) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ModelLoadError("The model's tokenizer has no tokenizer.json form, which streaming needs.")
        tokenizer.model_max_length = sys.maxsize  # or it logs a warning of its own about a prompt that we refuse
        self.tokenizer = tokenizer
        self.size = size  # of the model's output, which may be padded past the tokenizer's
        self.context_length = context_length
        self.lock = threading.RLock()
        added = tokenizer.added_tokens_decoder
        self.added = {token.content: token_id for token_id, token in added.items()}
        self.special = {token_id: token.content for token_id, token in added.items() if token.special}
        self.backend = tokenizer.backend_tokenizer
        self._for_grammars: Any = None

    def encode(self, text: str, framed: bool = False) -> list[int]:
        """Control tokens in `text` count as such. `framed` adds those that open a document."""
        self.check_size(len(text))
        with self.lock:
            return self.tokenizer.encode(text, add_special_tokens=framed)

    def encode_plainly(self, text: str, framed: bool = False) -> list[int]:
        with self.lock:
            return self.tokenizer.encode(text, add_special_tokens=framed, split_special_tokens=True)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.backend.decode(list(token_ids), skip_special_tokens=False)

    def added_in(self, text: str) -> frozenset[str]:
        return frozenset(token for token in self.added if token in text and not token.isspace())

    def check_size(self, characters: int) -> None:
        if characters > MOST_CHARACTERS_A_TOKEN * self.context_length:
            raise ContextLengthError(
                f"The prompt has {characters} characters, about {characters // 4} tokens, but the model's "
                f"maximum context length is {self.context_length} tokens.",
                param="messages",
            )

    def token_bytes(self, token_id: int) -> bytes:
        if token_id in self.special:
            return self.special[token_id].encode()
        return self.for_grammars().decode_bytes([token_id])

    def for_grammars(self) -> Any:
        """llguidance's view of the tokens, which takes most of a second to build."""
        if self._for_grammars is None:
            import llguidance.hf

            with self.lock:
                size = max(self.size, len(self.tokenizer))
                self._for_grammars = self._for_grammars or llguidance.hf.from_tokenizer(self._as_llama_spells(), size)
        return self._for_grammars

    def _as_llama_spells(self) -> Any:
        """llguidance knows SentencePiece's mark for a space only from a decoder like Llama's, and not from T5's."""
        if not isinstance(self.backend.decoder, decoders.Metaspace):
            return self.tokenizer
        clone, mark = copy.deepcopy(self.tokenizer), self.backend.decoder.replacement
        clone.backend_tokenizer.decoder = decoders.Sequence(
            [decoders.Replace(mark, " "), decoders.ByteFallback(), decoders.Fuse()]
        )
        return clone


class Detokenizer:
    """Turns tokens into text as they come, never cutting a character in two."""

    def __init__(self, vocabulary: Vocabulary, before: Sequence[int] = (), shown: Collection[str] = ()) -> None:
        """Text `before` decides whether a word starts with a space. Control tokens vanish, but for those `shown`."""
        self._vocabulary = vocabulary
        self._shown = shown
        self._recent = list(before[-4:])
        if vocabulary.decode(self._recent).endswith(REPLACEMENT):
            self._recent = []
        self._stream = DecodeStream(self._recent, skip_special_tokens=False)
        self._pending: list[int] = []

    def feed(self, token: int) -> str:
        special = self._vocabulary.special.get(token)
        if special is not None and special not in self._shown:
            return ""
        self._pending.append(token)
        try:
            text = self._stream.step(self._vocabulary.backend, token)
        except Exception:  # stray bytes can change how the text before them decodes
            text = self.flush()
            self._stream = DecodeStream(skip_special_tokens=False)
        if text is None:
            return ""
        self._recent, self._pending = self._pending, []
        return text

    def flush(self) -> str:
        """The whole characters among the tokens still held, without the unfinished one."""
        known = self._vocabulary.decode(self._recent).lstrip(REPLACEMENT)
        text = self._vocabulary.decode(self._recent + self._pending).lstrip(REPLACEMENT)
        return text[len(known) :].replace(REPLACEMENT, "") if self._pending else ""
