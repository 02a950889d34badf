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
from triptych.media.documents.contents import Contents, draw_pages, read_document
from triptych.settings import Limits
from triptych.streams.answer import whole
from triptych.streams.stream import Stream
from triptych.types import ChatRequest, Document, EmbeddingRequest, Message, Passage, Picture

logger = logging.getLogger(__name__)

KEPT_BYTES = 512 << 20
BYTES_A_CHARACTER = 12  # its text, its passages, their words and their vectors
SCANS_SHOWN = 3  # so few are better looked at with the question in mind than copied out first
MOST_EMBEDDED = 5000  # passages, about 1,000 pages. A longer document is searched by its words alone
EMBEDDED_AT_ONCE = 64
COPY_OUT = "Transcribe all the text in this image."
COPYING = {"temperature": 0.0, "max_tokens": 1024, "no_repeat_ngram_size": 24}


@dataclass
class Copy:
    """Whoever holds `lock` may fill in more. What a cancelled request had done stays."""

    contents: Contents | None = None
    shown: list[Picture] = field(default_factory=list)  # its pages, if it is a short scan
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
            if not (contents := copy.contents):
                stream.progress = lambda: f"Reading {document.name}"
                contents = read_document(document, self._limits, stream.require_open)
                if len(contents.scans) == len(contents.pages) <= SCANS_SHOWN:
                    copy.shown, contents.scans = draw_pages(document, contents.scans, stream.require_open), []
                copy.contents = contents
            try:
                self._copy_out_scans(document, contents, stream)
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

    def _copy_out_scans(self, document: Document, contents: Contents, stream: Stream) -> None:
        scans = list(contents.scans)
        pictures = draw_pages(document, scans, stream.require_open) if scans else []
        for number, (index, picture) in enumerate(zip(scans, pictures, strict=True), 1):
            looking = stream.child()
            self._look(ChatRequest((Message("user", (picture, COPY_OUT)),), options=COPYING), looking)
            stream.progress = f"Reading scanned page {number} of {len(scans)} in {document.name}".__str__
            text = whole(looking).choices[0].text
            stream.require_open()
            contents.pages[index] = text.strip() or contents.pages[index]
            contents.scans.remove(index)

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


def _size_of(copy: Copy) -> int:
    characters = sum(map(len, copy.contents.pages)) if copy.contents else 0
    return min(KEPT_BYTES, 10_000 + BYTES_A_CHARACTER * characters + sum(len(each.data) for each in copy.shown))
