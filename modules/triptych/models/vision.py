"""Puts pictures into a prompt: their tokens, and the tensors that the model encodes for them."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from triptych.errors import InvalidRequestError
from triptych.media import images
from triptych.types import MediaSpan, Picture, Prompt

CACHE_BYTES = 128 << 20
TEXT_OUTPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
LOW_DETAIL_EDGE = 512


@dataclass(frozen=True)
class Expansion:
    """What stands in for one picture's placeholder. Its spans count from its own start."""

    token_ids: list[int]
    spans: list[MediaSpan]

    @property
    def nbytes(self) -> int:
        return sum(span.nbytes for span in self.spans)


class PicturePreparer:
    """Processes each picture alone, so that it has its own detail and a follow-up finds it ready."""

    def __init__(self, processor: Any, slot_token: int, thorough_by_default: bool) -> None:
        self._processor = processor
        self._slot_token = slot_token
        self._thorough_by_default = thorough_by_default
        self._placeholder = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        self._added = set(processor.tokenizer.added_tokens_decoder)
        self._recent: LRUCache[bytes, Expansion] = LRUCache(CACHE_BYTES, lambda expansion: expansion.nbytes + 1024)
        self._lock = threading.Lock()

    def prompt(
        self, token_ids: list[int], pictures: list[Picture], respell: Callable[[list[int]], list[int]], limit: int
    ) -> Prompt:
        """`respell` tokenizes plain text afresh. Past `limit` tokens, the remaining pictures are not processed."""
        if token_ids.count(self._placeholder) != len(pictures):
            raise InvalidRequestError("This model's chat template has no place for a picture there.", param="messages")
        ids: list[int] = []
        spans: list[MediaSpan] = []
        remaining = iter(pictures)
        plain: list[int] = []
        crosses_seam = False

        def add(token: int, from_picture: bool) -> None:
            """Text that a picture's expansion begins or ends with may merge with the text beside it."""
            nonlocal plain, crosses_seam
            if token not in self._added and token != self._slot_token:
                plain.append(token)
                crosses_seam |= from_picture
                return
            ids.extend(respell(plain) if crosses_seam else plain)
            ids.append(token)
            plain, crosses_seam = [], False

        for token in token_ids:
            if token != self._placeholder or len(ids) > limit:
                add(token, False)
                continue
            expansion = self._expand(next(remaining))
            starts = {span.start: span for span in expansion.spans}
            for offset, each in enumerate(expansion.token_ids):
                add(each, True)
                if span := starts.get(offset):
                    spans.append(replace(span, start=len(ids) - 1, end=len(ids) - 1 + span.end - span.start))
        return Prompt((*ids, *(respell(plain) if crosses_seam else plain)), tuple(spans))

    def _expand(self, picture: Picture) -> Expansion:
        thorough = picture.detail == "high" or (picture.detail == "auto" and self._thorough_by_default)
        digest = hashlib.sha256(bytes([thorough]) + picture.data).digest()
        with self._lock:
            if not (expansion := self._recent.get(digest)):
                expansion = self._process(picture, thorough, digest)
                if expansion.nbytes < CACHE_BYTES // 2:
                    self._recent[digest] = expansion
            return expansion

    def _process(self, picture: Picture, thorough: bool, digest: bytes) -> Expansion:
        splits = hasattr(self._processor.image_processor, "do_image_splitting")
        image = images.decode(picture, images.LONGEST_EDGE if thorough or splits else LOW_DETAIL_EDGE)
        options = {"do_image_splitting": False} if splits and not thorough else {}
        try:
            output = self._processor(
                text=self._processor.image_token,
                images=[image],
                add_special_tokens=False,
                return_tensors="pt",
                **options,
            )
        except ValueError as error:
            raise InvalidRequestError(f"The model cannot take this picture: {error}", param="messages") from None
        token_ids = output["input_ids"][0].tolist()
        inputs = {name: value for name, value in output.items() if name not in TEXT_OUTPUTS}
        if "pixel_attention_mask" in inputs:  # as int64, it would be two thirds the size of the pixels
            inputs["pixel_attention_mask"] = inputs["pixel_attention_mask"].bool()
        slots = np.flatnonzero(np.array(token_ids) == self._slot_token)
        runs = np.split(slots, np.flatnonzero(np.diff(slots) > 1) + 1)
        if not (splits and all(value.shape[:2] == (1, len(runs)) for value in inputs.values())):
            return Expansion(token_ids, [MediaSpan(int(slots[0]), int(slots[-1]) + 1, digest, inputs)])
        # Tiles are encoded independently, so each is a step of its own and other requests go on between them.
        tiles = [{name: value[:, tile : tile + 1] for name, value in inputs.items()} for tile in range(len(runs))]
        spans = [
            MediaSpan(int(run[0]), int(run[-1]) + 1, digest + number.to_bytes(2), tile)
            for number, (run, tile) in enumerate(zip(runs, tiles, strict=True))
        ]
        return Expansion(token_ids, spans)
