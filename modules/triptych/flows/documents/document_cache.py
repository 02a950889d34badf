"""The documents that have been read, so that a follow-up neither reads nor embeds them again.

Each caller has its own, or a quick answer would tell that another had sent the same file.
"""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from cachetools import LRUCache

from triptych.errors import BusyError, InvalidRequestError, TriptychError
from triptych.flows.documents.search import PassageIndex, fused
from triptych.media.documents.contents import draw_pages, read_document, recognise_pages
from triptych.media.documents.reading import Contents, listed
from triptych.settings import Limits
from triptych.streams.answer import whole
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Document, EmbeddingRequest, Message, Passage, Picture

logger = logging.getLogger(__name__)

KEPT_BYTES = 512 << 20
BYTES_A_CHARACTER = 12  # its text, its passages, their words and their vectors
SCANS_SHOWN = 3  # so few pictures are better looked at with the question in mind than copied out first
RECOGNISED_AT_ONCE = 4  # pages, for each start of the OCR process
FEW_CHARACTERS, A_TYPED_PAGE = 100, 400  # a page with fewer is a picture; with more typed, its pictures are figures
MOST_EMBEDDED = 5000  # passages, about 1,000 pages. A longer document is searched by its words alone
EMBEDDED_AT_ONCE = 64
COPY_OUT = "Transcribe all the text in this image."
COPYING = {"temperature": 0.0, "max_tokens": 1024, "no_repeat_ngram_size": 24}


@dataclass
class Copy:
    """Whoever holds `lock` may fill in more. What a cancelled request had done stays."""

    contents: Contents | None = None
    shown: list[Picture] = field(default_factory=list)  # its pages, if it is a short scan that OCR cannot tell
    recognised: dict[int, str | None] = field(default_factory=dict)  # by OCR, by the index of the page
    copied: dict[int, str] = field(default_factory=dict)  # by the vision model
    index: PassageIndex | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class DocumentCache:
    def __init__(
        self,
        limits: Limits,
        look: Callable[[ChatRequest, Stream], None],
        embed: Callable[[EmbeddingRequest, Stream], None],
    ) -> None:
        """`look` asks the vision model."""
        self._limits, self._look, self._embed = limits, look, embed
        self._copies: LRUCache[tuple[str, bytes, str], Copy] = LRUCache(KEPT_BYTES, _size_of)
        self._lock = threading.Lock()

    def read(self, document: Document, stream: Stream) -> Copy:
        key = (
            "preset" if document.shared else stream.caller.salt,
            hashlib.sha256(document.data).digest(),
            document.format,
        )
        with self._lock:
            copy = self._copies.setdefault(key, Copy())
        with _holding(copy, stream), _as_fault_of_messages():
            if not copy.contents:
                stream.progress = lambda: f"Reading {document.name}"
                copy.contents = read_document(document, self._limits, stream.require_open)
            try:
                self._read_scans(document, copy, stream)
            finally:
                with self._lock:
                    self._copies[key] = copy  # at its true size
        stream.progress = str
        return copy

    def search(
        self, copies: Sequence[tuple[Document, Copy]], questions: Sequence[str], stream: Stream
    ) -> list[Passage]:
        """All their passages, the best first. Each earlier question counts for less: a follow-up leans on it."""
        indexes = [self._indexed(document, copy, stream) for document, copy in copies]
        meanings = self._vectors(questions, "query", stream) if any(index.vectors for index in indexes) else None
        passages = [
            replace(passage, file=document.name)
            for (document, _), index in zip(copies, indexes, strict=True)
            for passage in index.passages
        ]
        scorings = [(0.0, np.zeros(len(passages)))]
        for age, question in enumerate(questions):
            meaning = None if meanings is None else meanings[age]
            scorings.append((0.5**age, np.concatenate([index.by_words(question) for index in indexes])))
            scorings.append((0.5**age, np.concatenate([index.by_meaning(meaning) for index in indexes])))
        stream.progress = str
        return [passages[at] for at in fused(scorings)]

    def _read_scans(self, document: Document, copy: Copy, stream: Stream) -> None:
        """By OCR. The vision model gets only what that cannot read."""
        contents, check = copy.contents, stream.require_open
        assert contents
        while waiting := [index for index in contents.scans if index not in copy.recognised][:RECOGNISED_AT_ONCE]:
            doing = f"Reading scanned page {len(copy.recognised) + 1} of {len(contents.scans)} in {document.name}"
            stream.progress = doing.__str__
            try:
                found = recognise_pages(document, waiting, self._limits, check)
            except TriptychError as error:
                check()
                if not any(contents.pages):
                    raise
                logger.warning("Only the typed text of some pages is read, since OCR failed: %s", error)
                failed = [index + 1 for index in contents.scans if index not in copy.recognised]
                contents.unread.append(f"pictures that OCR failed on ({listed('page', failed)})")
                contents.scans = list(copy.recognised)
            else:
                copy.recognised.update(zip(waiting, found, strict=True))
        texts = {index: _joined(contents.pages[index], copy.recognised[index]) for index in contents.scans}
        unsure = [at for at in texts if copy.recognised[at] is None and len(contents.pages[at]) < A_TYPED_PAGE]
        sparse = [at for at in texts if len(copy.recognised[at] or "") < FEW_CHARACTERS and at not in unsure]
        is_short = len(texts) == len(contents.pages) <= SCANS_SHOWN
        if is_short and (unsure or any(len(texts[at]) < FEW_CHARACTERS for at in sparse)):
            copy.shown = draw_pages(document, contents.scans, self._limits, check)
        else:
            self._copy_out(document, copy, [at for at in unsure if at not in copy.copied], stream)
            texts |= {at: _joined(texts[at], copy.copied[at]) for at in unsure}
            for pages, what in [
                (sparse, "pictures, other than their words"),
                (unsure, "writing that is hard to make out"),
            ]:
                contents.unread += [f"{what} ({listed('page', [at + 1 for at in pages])})"] * bool(pages)
        contents.pages = [texts.get(index, typed) for index, typed in enumerate(contents.pages)]
        contents.scans = []

    def _copy_out(self, document: Document, copy: Copy, indexes: list[int], stream: Stream) -> None:
        pictures = draw_pages(document, indexes, self._limits, stream.require_open) if indexes else []
        for index, picture in zip(indexes, pictures, strict=True):
            looking = stream.child()
            self._look(ChatRequest((Message("user", (picture, COPY_OUT)),), options=COPYING), looking)
            stream.progress = f"Looking at page {index + 1} of {document.name}".__str__
            text = whole(looking).choices[0].text
            stream.require_open()
            copy.copied[index] = text.strip()

    def _indexed(self, document: Document, copy: Copy, stream: Stream) -> PassageIndex:
        assert copy.contents
        with _holding(copy, stream):
            index = copy.index = copy.index or PassageIndex(copy.contents, document.format)
            total = len(index.passages)
            while (done := len(index.vectors)) < total <= MOST_EMBEDDED:
                texts = [passage.text for passage in index.passages[done : done + EMBEDDED_AT_ONCE]]
                doing = f"Searching {document.name}: {done / total:.0%}"
                if (vectors := self._vectors(texts, "document", stream, doing)) is None:
                    break
                index.vectors += list(vectors)
        return index

    def _vectors(self, texts: Sequence[str], kind: str, stream: Stream, doing: str = "") -> np.ndarray | None:
        if not texts:
            return None
        embedding = stream.child()
        try:
            self._embed(EmbeddingRequest(tuple(texts), truncate=True, input_type=kind), embedding)  # type: ignore[arg-type]
            stream.progress = lambda: doing
            vectors = whole(embedding).vectors
        except BusyError:
            raise
        except TriptychError as error:
            logger.warning("Passages are chosen by their words alone, since none can be embedded: %s", error)
            vectors = None
        finally:
            embedding.cancel()
        stream.require_open()
        return vectors


@contextmanager
def _holding(copy: Copy, stream: Stream) -> Iterator[None]:
    while not copy.lock.acquire(timeout=0.1):
        stream.require_open()
    try:
        yield
    finally:
        copy.lock.release()


@contextmanager
def _as_fault_of_messages() -> Iterator[None]:
    """Its words name the file, which says more than the field would."""
    try:
        yield
    except InvalidRequestError as error:
        error.param = error.param or "messages"
        raise


def _joined(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def _size_of(copy: Copy) -> int:
    characters = sum(map(len, copy.contents.pages)) if copy.contents else 0
    return min(KEPT_BYTES, 10_000 + BYTES_A_CHARACTER * characters + sum(len(each.data) for each in copy.shown))
