"""Puts documents into a chat: whole where they fit, and else the passages that bear on the question."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from triptych.backends.base import Backend
from triptych.errors import ContextLengthError
from triptych.flows.documents.document_cache import Copy, DocumentCache
from triptych.flows.documents.search import PASSAGE_CHARACTERS
from triptych.flows.unpacking import Parts, with_parts
from triptych.streams.stream import Stream
from triptych.text.turns import MOST_A_TOKEN, room_for_an_answer
from triptych.types import ChatRequest, Document, Message, MessagePart, Passage

PASSAGE_TOKENS = 2048  # or a sixteenth of the context. More would only slow a small model, and lead it astray
BYTES_A_TOKEN = 3  # a careful guess, where the model cannot count
UNKNOWN_CONTEXT = 128_000


class Placement:
    """The documents of one request."""

    def __init__(self, cache: DocumentCache, request: ChatRequest, stream: Stream) -> None:
        """Reads them. A short scan becomes pictures in `request`, which may then need another model."""
        self._cache, self._stream = cache, stream
        copies = {document: cache.read(document, stream) for document in dict.fromkeys(request.parts_of(Document))}
        self._copies = {document: copy for document, copy in copies.items() if not copy.shown}
        self._notes = {document: _note_on(document, copy) for document, copy in copies.items()}
        unread = ((document.name, copy.contents.unread) for document, copy in copies.items() if copy.contents)
        stream.heading.unread = tuple(f"{name}: {'; '.join(things)}" for name, things in unread if things)
        self._texts = {document: self._whole_text(document) for document in self._copies}
        stream.footprint.hold(2 * sum(map(len, self._texts.values())))

        def as_pictures(part: MessagePart) -> Parts:
            if not isinstance(part, Document) or part in self._copies:
                return (part,)
            pictures, contents = copies[part].shown, copies[part].contents
            assert contents
            parts: list[MessagePart] = [self._notes[part]]
            for at, (picture, text) in enumerate(zip(pictures, contents.pages, strict=True)):
                parts += [f"[{contents.label(at)}]" * (len(pictures) > 1), picture, text and f"{text}\n"]
            return tuple(each for each in parts if each)

        self.request = with_parts(request, as_pictures) if copies else request

    def versions(self, request: ChatRequest, backend: Backend) -> Iterator[tuple[ChatRequest, bool]]:
        """The request with less and less of its documents, each with whether it is the last.

        A remote model cannot count, so only its refusal tells that the next is needed.
        """
        if not self._copies:
            yield request, True
            return
        context = backend.context_length or UNKNOWN_CONTEXT
        limit = context - room_for_an_answer(context, request.options.get("max_tokens"))
        entire = replace(self._written(request, self._texts), drop_old_turns=False)
        if self._count(entire, backend) <= limit:
            self._stream.heading.passages = ()
            yield entire, False

        share = min(limit // 2, max(PASSAGE_TOKENS, context // 16)) if backend.context_length else PASSAGE_TOKENS
        kept = self._small_ones(limit // 2 - share) if backend.context_length else {}
        bare = self._written(request, kept)
        searched = [(document, copy) for document, copy in self._copies.items() if document not in kept]
        questions = [each.text for each in reversed(request.messages) if each.role == "user" and each.text.strip()]
        best = self._cache.search(searched, questions[:2], self._stream)
        before = self._count(_last_turn(bare), backend)
        history = 0 if request.drop_old_turns else self._count(bare, backend) - before
        most = min(before + share, limit - history)
        count = max(1, min(len(best), 5 * share // PASSAGE_CHARACTERS))
        while count:
            passages = tuple(sorted(best[:count], key=lambda each: (each.file, each.page or 0, each.line or 0)))
            version = _with_passages(bare, passages)
            if count > 1 and (tokens := self._count(_last_turn(version), backend)) > most:
                count = max(1, min(count - 1, int(count * (most - before) / max(1, tokens - before))))
                continue
            self._stream.heading.passages = passages
            yield version, count == 1
            count //= 2

    def _small_ones(self, tokens: int) -> dict[Document, str]:
        """Those that stay whole beside the passages of the largest."""
        kept = {}
        for document, text in sorted(self._texts.items(), key=lambda pair: len(pair[1]))[:-1]:
            if (tokens := tokens - len(text.encode(errors="replace")) // BYTES_A_TOKEN) >= 0:
                kept[document] = text
        return kept

    def _whole_text(self, document: Document) -> str:
        contents = self._copies[document].contents
        assert contents
        numbered = contents.paged and (len(contents.pages) > 1 or bool(contents.names))
        pages = (f"[{contents.label(at)}]\n" * numbered + text for at, text in enumerate(contents.pages) if text)
        return _framed(document.name, self._notes[document], "\n\n".join(pages))

    def _written(self, request: ChatRequest, texts: dict[Document, str]) -> ChatRequest:
        def as_text(part: MessagePart) -> Parts:
            return (texts.get(part, part.note),) if isinstance(part, Document) else (part,)

        return with_parts(request, as_text)

    def _count(self, request: ChatRequest, backend: Backend) -> int:
        rough = sum(len(each.text.encode(errors="replace")) for each in request.messages) // BYTES_A_TOKEN
        hopeless = rough * BYTES_A_TOKEN > MOST_A_TOKEN * (backend.context_length or 0)
        if backend.runner == "remote" or hopeless:
            return rough
        counting = self._stream.child()
        try:
            return backend.view_prompt(replace(request, drop_old_turns=False), counting).tokens
        except ContextLengthError:
            return max(rough, (backend.context_length or 0) + 1)
        finally:
            counting.cancel()


def _note_on(document: Document, copy: Copy) -> str:
    """The model is told what is missing, or it would take the rest for the whole."""
    unread = copy.contents.unread if copy.contents else []
    return "\n".join(filter(None, [document.note, f"Not shown: {'; '.join(unread)}." * bool(unread)]))


def _last_turn(request: ChatRequest) -> ChatRequest:
    """What stays when old turns are dropped."""
    at = _last_question(request.messages)
    rules = (each for each in request.messages[:at] if each.role == "system")
    return replace(request, messages=(*rules, *request.messages[at:]))


def _with_passages(request: ChatRequest, passages: Sequence[Passage]) -> ChatRequest:
    """They go with the last question, so that the turns before it stay in the prefix cache."""
    files = [
        _framed(name, "Only some passages are shown.", "\n\n".join(map(_with_place, own)))
        for name, own in groupby(passages, lambda each: each.file)
    ]
    messages, at = list(request.messages), _last_question(request.messages)
    messages[at] = replace(messages[at], parts=(*files, *filter(None, messages[at].parts)))
    return replace(request, messages=tuple(messages))


def _last_question(messages: Sequence[Message]) -> int:
    return max((at for at, each in enumerate(messages) if each.role == "user"), default=0)


def _with_place(passage: Passage) -> str:
    return f"[{passage.place or '...'}]\n{passage.text}"


def _framed(name: str, note: str, text: str) -> str:
    return "\n".join(filter(None, (f'<document name="{name}">', note, text, "</document>\n")))
