"""Puts pictures into a prompt: their tokens, and the tensors that the model encodes for them."""

import hashlib
import threading
from typing import Any

import numpy as np
from cachetools import LRUCache

from triptych.errors import InvalidRequestError
from triptych.media import images
from triptych.models.media_prompt import Expansion
from triptych.types import MediaSpan, Picture

CACHE_BYTES = 128 << 20
TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids", "moe_mm_token_type_ids")
TEXT_OUTPUTS = ("input_ids", "attention_mask", "labels", *TOKEN_TYPES)
LOW_DETAIL_EDGE = 512


class PicturePreparer:
    """Processes each picture alone, so that it has its own detail and a follow-up finds it ready."""

    def __init__(self, processor: Any, slot_token: int, thorough_by_default: bool) -> None:
        self._processor = processor
        self.slot_token = slot_token
        self._thorough_by_default = thorough_by_default
        self.placeholder: int = processor.tokenizer.convert_tokens_to_ids(processor.image_token)
        self._recent: LRUCache[bytes, Expansion] = LRUCache(CACHE_BYTES, lambda expansion: expansion.nbytes + 1024)
        self._lock = threading.Lock()

    def expand(self, picture: Picture, _room: int) -> Expansion:
        thorough = picture.detail == "high" or (picture.detail == "auto" and self._thorough_by_default)
        digest = hashlib.sha256(repr((thorough, picture.page, picture.salt)).encode() + picture.data).digest()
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
        slots = np.flatnonzero(np.array(token_ids) == self.slot_token)
        runs = np.split(slots, np.flatnonzero(np.diff(slots) > 1) + 1)
        if not (splits and all(value.shape[:2] == (1, len(runs)) for value in inputs.values())):
            # Some models count the markers around a picture as part of it, and must get them in the same step.
            types = {name: output[name] for name in TOKEN_TYPES[1:] if name in output}
            marked = np.concatenate([slots, *(np.flatnonzero(each[0].numpy()) for each in types.values())])
            start, end = int(marked.min()), int(marked.max()) + 1
            inputs |= {name: each[:, start:end] for name, each in types.items()}
            return Expansion(token_ids, [MediaSpan(start, end, digest, inputs)])
        # Tiles are encoded independently, so each is a step of its own and other requests go on between them.
        tiles = [{name: value[:, tile : tile + 1] for name, value in inputs.items()} for tile in range(len(runs))]
        spans = [
            MediaSpan(int(run[0]), int(run[-1]) + 1, digest + number.to_bytes(2), tile)
            for number, (run, tile) in enumerate(zip(runs, tiles, strict=True))
        ]
        return Expansion(token_ids, spans)
