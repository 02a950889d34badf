"""Tiny random models whose processors need torchvision in transformers, saved as their makers' are."""

import io
import json

import numpy as np
import transformers
from PIL import Image

from tests.support import tiny, tiny_sound
from tests.support.tiny_vision import MODELS, TOWER

ROWS_AND_COLUMNS = [f"<|img_row_{row}_col_{column}|>" for row in range(1, 11) for column in range(1, 11)]
LFM2_MARKERS = ["<|image_start|>", "<|image_end|>", "<|img_thumbnail|>", *ROWS_AND_COLUMNS]
SIZE = tiny_sound.SIZE | {"vocab_size": 400}
TOKENS = {"image_token_id": tiny_sound.ID["<|IMAGE|>"]}


def scene(width, height):
    """A PNG file whose every part differs from the others."""
    across, down = np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height))
    pixels = np.stack([across, down**2, (1 + np.sin(9 * across) * np.cos(5 * down)) / 2], -1)
    Image.fromarray((255 * pixels).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def mistral3(folder):
    pictures = {"image_processor_type": "PixtralImageProcessorFast", "patch_size": 14, "size": {"longest_edge": 280}}
    processor = {"processor_class": "PixtralProcessor", "patch_size": 14, "spatial_merge_size": 2}
    vision = TOWER | {"model_type": "pixtral", "image_size": 280, "patch_size": 14, "head_dim": 16}
    processor |= {"image_token": "<|IMAGE|>", "image_processor": pictures}
    return _saved(folder, "mistral3", {"vision_config": vision}, processor, ["[IMG_BREAK]", "[IMG_END]"])


def lfm2_vl(folder):
    pictures = {"image_processor_type": "Lfm2VlImageProcessorFast", "tile_size": 128, "resample": 2}
    pictures |= {"min_image_tokens": 4, "max_image_tokens": 16, "image_mean": [0.5, 0.4, 0.3]}
    config = {"vision_config": TOWER | {"patch_size": 16, "num_patches": 16}, "projector_hidden_size": 32}
    processor = {"processor_class": "Lfm2VlProcessor", "image_processor": pictures}
    return _saved(folder, "lfm2_vl", config, processor, LFM2_MARKERS)


def gemma4_unified(folder):
    pictures = {"image_processor_type": "Gemma4UnifiedImageProcessor", "patch_size": 4, "max_soft_tokens": 70}
    processor = {"processor_class": "Gemma4UnifiedProcessor", "image_processor": pictures}
    processor["feature_extractor"] = transformers.Gemma4UnifiedAudioFeatureExtractor().to_dict()
    processor["video_processor"] = {"video_processor_type": "Gemma4UnifiedVideoProcessor"}
    tokens = {"audio_token_id": "<|AUDIO|>", "boa_token_id": "<|audio_bos|>", "eoa_token_index": "<|audio_eos|>"}
    config = {name: tiny_sound.ID[token] for name, token in (tokens | {"video_token_id": "<|VIDEO|>"}).items()}
    config["vision_config"] = {"patch_size": 4, "mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 70}
    config |= {"audio_config": {}, "tie_word_embeddings": False}
    return _saved(folder, "gemma4_unified", config, processor, ["<|video|>"], sliding_window=80)


def _saved(folder, family, config, processor, markers, **changes):
    text_type, text = MODELS[family][0]
    config = config | TOKENS | {"text_config": {"model_type": text_type} | tiny.COMMON | text | SIZE | changes}
    model_class = transformers.AutoModelForImageTextToText.from_config
    model = tiny_sound.built(model_class, family, **config)
    model.generation_config.suppress_tokens = list(range(256, SIZE["vocab_size"]))
    model.save_pretrained(folder)
    tokenizer = tiny_sound.save_tokenizer(folder, tiny_sound.template("<|AUDIO|>", "<|IMAGE|>"))
    tokenizer.add_tokens(markers, special_tokens=True)
    tokenizer.save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(processor))
    return model
