"""The tokenizer that a GGUF file describes, and the tokens that end its model's turn.

transformers' own reader loses digit splitting, whole-word lookup, normalization and some control tokens, and reads an
unknown kind of splitting as GPT-2's. Only its patterns are used.
"""

from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerFast
from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS
from transformers.tokenization_utils_base import generate_merges

from triptych.models.gguf.header import GgufError, Header

SPACE = "\u2581"
# By the name that llama.cpp gives to a byte-level tokenizer's way of splitting text:
PATTERNS = GGUF_PRE_TOKENIZER_SPLITS | {"pixtral": GGUF_PRE_TOKENIZER_SPLITS["tekken"]}
SINGLE_DIGITS = ("smollm", "refact", "starcoder")  # then as GPT-2
OPENED_BY_BOS = ("llama3", "llama-v3", "llama-bpe", "falcon3", "lfm2", "tekken", "pixtral")  # where a file is silent
WHOLE_WORDS_FIRST = (*OPENED_BY_BOS, "smaug-bpe", "gpt-4o")
COMPOSED = ("qwen2", "qwen35", "deepseek-r1-qwen")
# A file names one or two of its model's end tokens, and llama.cpp knows the others by their spelling.
ENDINGS = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|return|>"),
    *("<|call|>", "<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>"),
    *("<|eot|>", "<EOT>", "[EOT]", "[EOS]", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
)
ADDED = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)


def read_tokenizer(file: Header) -> PreTrainedTokenizerFast:
    stated = {key.removeprefix("tokenizer.ggml."): value for key, value in file.metadata.items()}
    if not (tokens := stated.get("tokens")):
        raise GgufError("holds no tokenizer")
    types = stated.get("token_type") or [TokenType.NORMAL] * len(tokens)
    # Files have been published with an end token typed as text, which would then be spelt out in prompts.
    types = [
        TokenType.CONTROL if token in ENDINGS and kind not in ADDED else kind
        for token, kind in zip(tokens, types, strict=True)
    ]
    used = max(index for index, kind in enumerate(types) if kind != TokenType.UNUSED) + 1  # the rest is padding
    vocabulary = dict(zip(reversed(tokens[:used]), reversed(range(used)), strict=True))
    ids = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
    named = {name: tokens[at] for name, key in ids.items() if 0 <= (at := stated.get(f"{key}_token_id", -1)) < used}

    is_phi3 = file.architecture == "phi3" and stated.get("model") == "llama"
    if stated.get("model") == "gpt2":
        backend, opened = _byte_level(vocabulary, stated), stated["pre"] in OPENED_BY_BOS
    elif stated.get("model") in ("llama", "gemma4"):
        backend, opened = _sentencepiece(vocabulary, stated, named.get("unk_token"), is_phi3), True
    else:
        raise GgufError(f"has a tokenizer of the kind {stated.get('model')!r}, which is not read")

    def added(token: str, kind: int) -> AddedToken:
        takes_spaces = is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>")
        return AddedToken(token, normalized=False, rstrip=takes_spaces, special=kind != TokenType.USER_DEFINED)

    backend.add_tokens([added(token, kind) for token, kind in zip(tokens, types, strict=True) if kind in ADDED])
    # Gemma 4 writes nonsense without it, and its first files say to leave it out. llama.cpp overrules them too.
    if (first := named.get("bos_token")) and (stated.get("add_bos_token", opened) or stated["model"] == "gemma4"):
        opening = {"id": "bos", "ids": [vocabulary[first]], "tokens": [first]}
        backend.post_processor = processors.TemplateProcessing("bos $A", "bos $A bos $B", [opening])
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=file.chat_template, **named)


def end_tokens(file: Header, tokenizer: PreTrainedTokenizerFast) -> list[int]:
    added = tokenizer.get_added_vocab()
    if "<|return|>" in added:
        added.pop("<|end|>", None)  # for gpt-oss it ends one message of several in a turn
    stated = [file.metadata.get(f"tokenizer.ggml.{kind}_token_id") for kind in ("eos", "eot", "eom")]
    # In Gemma's and Qwen's vocabularies "</s>" is HTML, and no control token.
    closing = [at for at, each in tokenizer.added_tokens_decoder.items() if each.content == "</s>" and each.special]
    return [token for token in dict.fromkeys([*stated, *map(added.get, ENDINGS), *closing]) if token is not None]


def _byte_level(vocabulary: dict[str, int], stated: dict[str, Any]) -> Tokenizer:
    kind = stated.get("pre")
    steps: list[pre_tokenizers.PreTokenizer] = []
    if kind in PATTERNS:
        steps = [pre_tokenizers.Split(Regex(PATTERNS[kind]), "isolated")]
    elif kind in SINGLE_DIGITS:
        steps = [pre_tokenizers.Digits(individual_digits=True)]
    elif kind != "gpt-2":
        raise GgufError(f"splits text in a way that is not known here (its tokenizer.ggml.pre is {kind!r})")
    backend = Tokenizer(BPE(vocabulary, _merges(stated), ignore_merges=kind in WHOLE_WORDS_FIRST))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=kind not in PATTERNS)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([*steps, as_bytes]), decoders.ByteLevel()
    if kind in COMPOSED:
        backend.normalizer = normalizers.NFC()
    return backend


def _sentencepiece(vocabulary: dict[str, int], stated: dict[str, Any], unknown: str | None, is_phi3: bool) -> Tokenizer:
    if not (merges := _merges(stated)):
        scores = stated.get("scores") or [0] * len(stated["tokens"])
        ranked = sorted(vocabulary, key=lambda token: (-scores[vocabulary[token]], vocabulary[token]))
        merges = generate_merges(vocabulary, {token: -rank for rank, token in enumerate(ranked)})
    backend = Tokenizer(BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    prefixed = stated.get("add_space_prefix", stated["model"] == "llama")
    if not prefixed or "metaspace.prepend_scheme" in stated:  # which few files copy from the model's own tokenizer
        scheme = stated["metaspace.prepend_scheme"] if prefixed else "never"
        backend.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, scheme, split=False)
    elif is_phi3:  # after every control token too
        backend.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
    else:
        # SentencePiece opens a text with a space even if it has one. Metaspace would not, so it is shown none.
        backend.normalizer = normalizers.Replace(" ", SPACE)
        opening = pre_tokenizers.Metaspace(" ", "first", split=False)
        # After a control token, it is added only where a template has not spelt it out, as Mistral's do.
        after_control = pre_tokenizers.Metaspace(SPACE, "always", split=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([opening, after_control])
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * prefixed)
    return backend


def _merges(stated: dict[str, Any]) -> list[tuple[str, str]]:
    return [tuple(merge.split(" ")) for merge in stated.get("merges", ())]
