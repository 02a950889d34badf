"""Prepares pictures with Pillow for the families whose processors in transformers cannot be loaded without torchvision.

torchvision is no dependency, since each of its builds works with just one build of torch. Each class is called as the
processor is, with one picture. Pixels differ from torchvision's only by the rounding in a resize.
"""

import math
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch.nn.functional import pad

LFM2_DEFAULTS = {
    **{"downsample_factor": 2, "encoder_patch_size": 16, "min_image_tokens": 64, "max_image_tokens": 256},
    **{"do_image_splitting": True, "tile_size": 512, "min_tiles": 2, "max_tiles": 10, "use_thumbnail": True},
    **{"max_pixels_tolerance": 2.0, "resample": Image.Resampling.BILINEAR},
    **{"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True, "image_mean": 0.5, "image_std": 0.5},
}


class _Processor:
    image_token: str

    def __init__(self, folder: Path, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._saved = transformers.ProcessorMixin.get_processor_dict(folder)[0]
        self.chat_template = self._saved.get("chat_template")

    def _token_ids(self, text: str) -> torch.Tensor:
        return self.tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids


class PixtralProcessor(_Processor):
    """Ministral 3 and Mistral Small: a token for each square of the picture, and a break after each row."""

    def __init__(self, folder: Path, tokenizer: Any) -> None:
        super().__init__(folder, tokenizer)
        self.image_token = self._saved.get("image_token", "[IMG]")
        self.image_processor = transformers.PixtralImageProcessorPil.from_pretrained(folder)

    def __call__(self, images: list[Image.Image], **_: Any) -> dict[str, Any]:
        saved = self._saved
        side = saved.get("patch_size", 16) * saved.get("spatial_merge_size", 1)
        pixels = self.image_processor(images, patch_size=side, return_tensors="pt")
        rows, columns = (int(length) // side for length in pixels["image_sizes"][0])
        text = saved.get("image_break_token", "[IMG_BREAK]").join([self.image_token * columns] * rows)
        return {"input_ids": self._token_ids(text + saved.get("image_end_token", "[IMG_END]")), **pixels}


class Lfm2VlProcessor(_Processor):
    """A picture at its own shape, within a budget of tokens. A large one comes as square tiles too, before that."""

    def __init__(self, folder: Path, tokenizer: Any) -> None:
        super().__init__(folder, tokenizer)
        self.image_token = getattr(tokenizer, "image_token", "<image>")
        saved = transformers.ImageProcessingMixin.get_image_processor_dict(folder)[0]
        self.image_processor = SimpleNamespace(**LFM2_DEFAULTS | {k: v for k, v in saved.items() if v is not None})

    def __call__(self, images: list[Image.Image], do_image_splitting: bool = True, **_: Any) -> dict[str, Any]:
        own, image = self.image_processor, images[0].convert("RGB")
        splits = do_image_splitting and own.do_image_splitting
        views = self._tiles(image) if splits else {}
        if own.use_thumbnail or not views:
            marker = self._marker("image_thumbnail_token", "<|img_thumbnail|>") if views else ""
            views[marker] = image.resize(self._fitted(*image.size), own.resample)

        patches = [self._patches(view) for view in views.values()]
        counts = [math.prod(math.ceil(side / own.downsample_factor) for side in each.shape[:2]) for each in patches]
        text = self.image_token * sum(counts)
        if self._saved.get("use_image_special_tokens", True):
            text = "".join(marker + self.image_token * count for marker, count in zip(views, counts, strict=True))
            text = self._marker("image_start_token", "<|image_start|>") + text
            text += self._marker("image_end_token", "<|image_end|>")

        in_a_tile = (own.tile_size // own.encoder_patch_size) ** 2
        flat = [each.flatten(0, 1) for each in patches]  # a thin strip can be over the budget
        longest = max(own.max_image_tokens * own.downsample_factor**2, in_a_tile * splits, *map(len, flat))
        return {
            "input_ids": self._token_ids(text),
            "pixel_values": torch.stack([pad(each, (0, 0, 0, longest - len(each))) for each in flat]),
            "pixel_attention_mask": torch.stack([torch.arange(longest) < len(each) for each in flat]),
            "spatial_shapes": torch.tensor([each.shape[:2] for each in patches]),
        }

    def _marker(self, name: str, usual: str) -> str:
        return getattr(self.tokenizer, name, usual)

    @property
    def _token_side(self) -> int:
        return self.image_processor.encoder_patch_size * self.image_processor.downsample_factor

    def _fitted(self, width: int, height: int) -> tuple[int, int]:
        """The nearest size of whole tokens that has neither too many nor too few."""
        own, side = self.image_processor, self._token_side
        across, down = (max(1, round(length / side)) for length in (width, height))
        if not own.min_image_tokens <= across * down <= own.max_image_tokens:
            is_large = across * down > own.max_image_tokens
            tokens, whole = (own.max_image_tokens, math.floor) if is_large else (own.min_image_tokens, math.ceil)
            shrink = math.sqrt(width * height / (tokens * side**2))
            across, down = (max(1, whole(length / shrink / side)) for length in (width, height))
        return across * side, down * side

    def _tiles(self, image: Image.Image) -> dict[str, Image.Image]:
        """By the marker that goes before each. None for a picture that is not much over the budget."""
        own, side, size = self.image_processor, self._token_side, self.image_processor.tile_size
        area = math.prod(max(own.encoder_patch_size, round(length / side) * side) for length in image.size)
        if area <= own.max_image_tokens * side**2 * own.max_pixels_tolerance or own.max_tiles == 1:
            return {}
        counts = range(1, own.max_tiles + 1)
        grids = [(x, y) for x in counts for y in counts if own.min_tiles <= x * y <= own.max_tiles]

        def misfit(grid: tuple[int, int]) -> tuple[float, int]:
            """Among grids of one shape, the largest of which the picture would fill over half."""
            tiles = math.prod(grid)
            is_filled = image.width * image.height > tiles * size**2 / 2
            return abs(image.width / image.height - grid[0] / grid[1]), -tiles if is_filled else tiles

        across, down = min(grids, key=misfit)
        image = image.resize((across * size, down * size), own.resample)
        return {
            f"<|img_row_{y + 1}_col_{x + 1}|>": image.crop((x * size, y * size, (x + 1) * size, (y + 1) * size))
            for y in range(down)
            for x in range(across)
        }

    def _patches(self, image: Image.Image) -> torch.Tensor:
        """[down, across, a patch's values]"""
        own, side = self.image_processor, self.image_processor.encoder_patch_size
        pixels = torch.tensor(np.asarray(image), dtype=torch.float32) * (own.rescale_factor if own.do_rescale else 1)
        if own.do_normalize:
            mean, std = (torch.tensor(each, dtype=torch.float32) for each in (own.image_mean, own.image_std))
            pixels = (pixels - mean) / std
        return pixels.unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2).flatten(2)


def _for_gemma4_unified(folder: Path) -> Any:
    """It cuts a picture as Gemma 4 does and joins each square of patches, which is to cut larger patches."""
    saved = transformers.ImageProcessingMixin.get_image_processor_dict(folder)[0]
    side = saved.get("patch_size", 16) * saved.get("pooling_kernel_size", 3)
    return transformers.Gemma4ImageProcessorPil.from_dict(saved | {"patch_size": side, "pooling_kernel_size": 1})


# By transformers' class: whole processors, and image processors for those that load but for that part.
PIL_PROCESSORS: dict[str, Callable[[Path, Any], Any]] = {
    each.__name__: each for each in (Lfm2VlProcessor, PixtralProcessor)
}
PIL_IMAGE_PROCESSORS: dict[str, Callable[[Path], Any]] = {"Gemma4UnifiedProcessor": _for_gemma4_unified}
