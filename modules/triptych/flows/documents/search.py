"""Cuts a document into passages, and finds those that bear on a question: by their words, and by their meaning."""

import functools
import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

from triptych.media.documents.markup import TABLE_HEAD
from triptych.media.documents.reading import Contents
from triptych.types import Passage

PASSAGE_CHARACTERS, OVERLAP_CHARACTERS = 700, 100  # within what the smallest embedding models read
HEADER_CHARACTERS = 500
GOLDEN_RATIO = (1 + 5**0.5) / 2
RANK_OFFSET = 5  # small, so that what only one of the two ways finds still comes early


class PassageIndex:
    def __init__(self, contents: Contents, file_format: str) -> None:
        from semantic_text_splitter import TextSplitter

        splitter = TextSplitter(PASSAGE_CHARACTERS, overlap=OVERLAP_CHARACTERS)
        header = contents.pages[0].partition("\n")[0][:HEADER_CHARACTERS] + "\n" if file_format == "table" else ""
        self.passages: list[Passage] = []
        self.vectors: list[np.ndarray] = []  # of the first so many passages
        for number, page in enumerate(contents.pages, 1):
            line, counted = 1, 0
            heads = list(TABLE_HEAD.finditer(page))
            title = f"{contents.label(number - 1)}\n" if contents.names else ""
            for start, text in splitter.chunk_indices(page):
                line, counted = line + page.count("\n", counted, start), start
                place = (number if contents.paged else None, line if file_format in ("text", "table") else None)
                above = (header or _head_above(heads, page, start)) if start else ""
                self.passages.append(Passage("", title + above + text, *place))

    def by_words(self, question: str) -> np.ndarray:
        weigher, weights = self._words
        return (weights @ weigher.transform([question]).T).toarray().ravel()

    def by_meaning(self, question: np.ndarray | None) -> np.ndarray:
        if question is None or len(self.vectors) < len(self.passages):
            return np.zeros(len(self.passages))
        vectors = np.stack(self.vectors)
        return 1 + vectors @ question / (np.linalg.norm(vectors, axis=1) * np.linalg.norm(question)).clip(1e-12)

    @functools.cached_property
    def _words(self) -> tuple[Any, Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        # Chinese and Japanese have no spaces, so each character counts as a word.
        word = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+|^"
        weigher = TfidfVectorizer(token_pattern=word, sublinear_tf=True, dtype=np.float32)
        return weigher, weigher.fit_transform(passage.text for passage in self.passages)


def _head_above(heads: Sequence[re.Match[str]], page: str, start: int) -> str:
    """The header of the table that a passage begins in, without which its cells would mean nothing."""
    before = bisect_left(heads, start, key=re.Match.start)
    is_in_a_table = (
        before and page.startswith("|", page.rfind("\n", 0, start) + 1) and not TABLE_HEAD.match(page, start)
    )
    return heads[before - 1][0].partition("\n")[0][:HEADER_CHARACTERS] + "\n" if is_in_a_table else ""


def fused(scorings: Sequence[tuple[float, np.ndarray]]) -> list[int]:
    """The best first, by the ranks that each weighted scoring gives. With no signal, they are spread over the whole."""
    count = len(scorings[0][1])
    total = np.zeros(count)
    for weight, scores in scorings:
        ranks = np.argsort(np.argsort(-scores, kind="stable"))
        total += np.where(scores > 0, weight / (RANK_OFFSET + ranks), 0)
    if total.any():
        return np.argsort(-total, kind="stable").tolist()
    return list(dict.fromkeys([*(np.arange(count) * GOLDEN_RATIO % 1 * count).astype(int).tolist(), *range(count)]))
