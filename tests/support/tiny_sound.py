"""Tiny random models that hear or speak, saved as their makers' are, with a tokenizer of single bytes."""

import copy
import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig

from tests.support import tiny
from tests.support.tiny_vision import MODELS as SEEING

CONTROL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>", "[BEGIN_AUDIO]"]
CONTROL += [
    "[INST]",
    "[/INST]",
    "<|IMAGE|>",
    "<|VIDEO|>",
    "<|vision_bos|>",
    "<|vision_eos|>",
    "<pad>",
    "<say>",
    "<said>",
]
ID = {token: 256 + at for at, token in enumerate(CONTROL)}
SIZE = {"vocab_size": 288, "pad_token_id": ID["<pad>"], "bos_token_id": ID["<s>"], "eos_token_id": ID["</s>"]}
TEXT = tiny.COMMON | SIZE
NAMED = {"audio_token": "<|AUDIO|>", "audio_bos_token": "<|audio_bos|>", "audio_eos_token": "<|audio_eos|>"}
NAMED |= {"image_token": "<|IMAGE|>", "video_token": "<|VIDEO|>"}
NAMED |= {"vision_bos_token": "<|vision_bos|>", "vision_eos_token": "<|vision_eos|>"}
NAMED |= {
    "boa_token": "<|audio_bos|>",
    "eoa_token": "<|audio_eos|>",
    "boi_token": "<|vision_bos|>",
    "eoi_token": "<|vision_eos|>",
}
WHISPER_LIKE = {
    "num_mel_bins": 16,
    "d_model": 32,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 32,
}
LOUD = {"initializer_range": 0.2}


def template(sound=None, picture=""):
    """With no `sound`, it takes only text."""
    parts = (
        "{% for part in m.content %}{% if part.type == 'audio' %}SOUND{% elif part.type == 'image' %}PICTURE"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}"
    )
    parts = parts.replace("SOUND", sound or "").replace("PICTURE", picture)
    content = (
        "{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}" if sound else "{{ m.content }}"
    )
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n" + content + "<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def save_tokenizer(folder, chat_template=None, framed=False):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: at for at, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(CONTROL)
    if framed:
        ends = [(each, ID[each]) for each in ("<s>", "</s>")]
        backend.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="<pad>", extra_special_tokens=NAMED
    )
    tokenizer.chat_template = chat_template
    tokenizer.save_pretrained(folder)
    return tokenizer


def built(model_class, model_type, **settings):
    torch.manual_seed(0)
    model = model_class(AutoConfig.for_model(model_type, **copy.deepcopy(settings)))
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            tensor += 0.05 * torch.randn_like(tensor) * (tensor.ndim == 1 or not tensor.any())
            if name.endswith("lm_head.weight") and len(tensor) == SIZE["vocab_size"]:
                tensor[256:] = 0  # so that it writes no placeholder, and never ends
    return model.eval()


def gemma4(folder):
    (text_type, text), seeing, _, _ = SEEING["gemma4"]
    audio = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "output_proj_dims": 32}
    tokens = {
        "audio_token_id": ID["<|AUDIO|>"],
        "boa_token_id": ID["<|audio_bos|>"],
        "eoa_token_index": ID["<|audio_eos|>"],
    }
    tokens |= {"image_token_id": ID["<|IMAGE|>"], "video_token_id": ID["<|VIDEO|>"]}
    text = {"model_type": text_type} | tiny.COMMON | text | SIZE | {"vocab_size_per_layer_input": SIZE["vocab_size"]}
    model = built(
        transformers.Gemma4ForConditionalGeneration,
        "gemma4",
        text_config=text,
        audio_config=audio | LOUD,
        tie_word_embeddings=False,
        **seeing,
        **tokens,
    )
    return _saved(folder, model, template("<|AUDIO|>"), transformers.Gemma4AudioFeatureExtractor())


def qwen2_audio(folder):
    parts = {"text_config": TEXT | {"model_type": "qwen2"}, "audio_config": WHISPER_LIKE | LOUD}
    model = built(
        transformers.Qwen2AudioForConditionalGeneration, "qwen2_audio", audio_token_index=ID["<|AUDIO|>"], **parts
    )
    extractor = transformers.WhisperFeatureExtractor(16)
    return _saved(folder, model, template("<|audio_bos|><|AUDIO|><|audio_eos|>"), extractor)


def voxtral(folder):
    audio = {
        "num_mel_bins": 16,
        "hidden_size": 32,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    parts = {"text_config": TEXT | {"model_type": "llama", "head_dim": 16}, "audio_config": audio | LOUD}
    model = built(
        transformers.VoxtralForConditionalGeneration,
        "voxtral",
        audio_token_id=ID["<|AUDIO|>"],
        tie_word_embeddings=False,
        **parts,
    )
    return _saved(folder, model, None, transformers.WhisperFeatureExtractor(16))


def granite_speech(folder):
    """With the adapter that is on only for sound."""
    from peft import LoraConfig

    encoder = {"input_dim": 160, "num_layers": 2, "hidden_dim": 32, "num_heads": 2, "dim_head": 16, "output_dim": 8}
    projector = {"model_type": "blip_2_qformer", "hidden_size": 32, "encoder_hidden_size": 32, "intermediate_size": 32}
    projector |= {
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "use_qformer_text_input": False,
        "cross_attention_frequency": 1,
    }
    parts = {
        "text_config": TEXT | {"model_type": "granite"},
        "encoder_config": encoder,
        "projector_config": projector | LOUD,
    }
    model = built(
        transformers.GraniteSpeechForConditionalGeneration,
        "granite_speech",
        audio_token_index=ID["<|AUDIO|>"],
        tie_word_embeddings=False,
        **parts,
        **LOUD,
    )
    _saved(folder, model, template(), None)
    model.add_adapter(LoraConfig(r=4, lora_alpha=32, target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    transformers.PreTrainedModel.save_pretrained(model, folder)
    return model.eval()


def qwen2_5_omni(folder):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 2, 2]}
    tokens = {
        "audio_token_index": ID["<|AUDIO|>"],
        "image_token_index": ID["<|IMAGE|>"],
        "video_token_index": ID["<|VIDEO|>"],
    }
    tokens |= {"audio_start_token_id": ID["<|audio_bos|>"], "audio_end_token_id": ID["<|audio_eos|>"]}
    tokens |= {"vision_start_token_id": ID["<|vision_bos|>"], "vision_end_token_id": ID["<|vision_eos|>"]}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    thinker = {
        "text_config": TEXT | {"rope_parameters": rope},
        "audio_config": WHISPER_LIKE | LOUD | {"output_dim": 64},
        "vision_config": vision | LOUD | {"fullatt_block_indexes": [0]},
    }
    codes = {f"tts_codec_{name}_token_id": 60 + at for at, name in enumerate(("pad", "start", "end", "mask"))}
    words = {
        "tts_text_start_token_id": ID["<say>"],
        "tts_text_end_token_id": ID["<said>"],
        "tts_text_pad_token_id": ID["<pad>"],
    }
    talker = tiny.COMMON | {
        "vocab_size": 64,
        "embedding_size": 64,
        "head_dim": 16,
        "rope_parameters": rope,
        "pad_token_id": None,
    }
    flow = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 16,
        "emb_dim": 8,
        "num_embeds": 64,
    }
    flow |= {"look_ahead_layers": [], "look_backward_layers": [], "mel_dim": 8, "enc_emb_dim": 8, "enc_dim": 8}
    flow |= {"enc_channels": [8, 8, 8, 8, 24], "enc_attention_channels": 4, "enc_se_channels": 4}
    vocoder = {"mel_dim": 8, "upsample_initial_channel": 16, "upsample_rates": [5, 4], "upsample_kernel_sizes": [11, 8]}
    vocoder |= {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1, 3, 5]]}
    model = built(
        transformers.Qwen2_5OmniForConditionalGeneration,
        "qwen2_5_omni",
        thinker_config=thinker | tokens | LOUD,
        talker_config=talker | codes | words | tokens,
        token2wav_config={"dit_config": flow | LOUD, "bigvgan_config": vocoder | {"initializer_range": 0.1}},
    )
    model.talker.codec_head.weight.data[60:] = 0  # so that it never ends
    model.speaker_map = {
        name: {"bos_token": ID["<say>"] + at, "cond": torch.randn(1, 8), "ref_mel": torch.randn(1, 40, 8)}
        for at, name in enumerate(("Chelsie", "Ethan"))
    }
    sound, picture = "<|audio_bos|><|AUDIO|><|audio_eos|>", "<|vision_bos|><|IMAGE|><|vision_eos|>"
    _saved(folder, model, template(sound, picture), transformers.WhisperFeatureExtractor(16))
    torch.save(model.speaker_map, folder / "spk_dict.pt")
    saved = json.loads(next(folder.glob("*processor_config.json")).read_text())
    saved |= {"image_processor_type": "Qwen2VLImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(saved))
    return model


def csm(folder):
    shape = {name: tiny.COMMON[name] for name in tiny.COMMON if not name.endswith(("token_id", "embeddings"))}
    shape |= {"vocab_size": 32, "num_codebooks": 4, "head_dim": 16}
    codec = {"model_type": "mimi", "hidden_size": 32, "num_filters": 4, "codebook_size": 32, "codebook_dim": 8}
    codec |= {
        "num_quantizers": 4,
        "vector_quantization_hidden_dimension": 8,
        "upsample_groups": 32,
        "sliding_window": 10,
    }
    codec |= {
        "num_hidden_layers": 2,
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 16,
    }
    model = built(
        transformers.CsmForConditionalGeneration,
        "csm",
        **shape,
        **{"text_vocab_size": 288, "pad_token_id": None, "codebook_pad_token_id": 31, "bos_token_id": ID["<s>"]},
        **{"audio_token_id": ID["<|AUDIO|>"], "audio_eos_token_id": ID["<|audio_eos|>"]},
        depth_decoder_config=shape | {"backbone_hidden_size": 64},
        codec_config=codec | {"layer_scale_initial_scale": 1.0},
    )
    for name, buffer in model.codec_model.named_buffers():
        if name.endswith("embed_sum"):
            buffer.normal_(std=0.1)
    model.save_pretrained(folder)
    save_tokenizer(folder, framed=True)
    return model


def _saved(folder, model, chat_template, extractor):
    model.generation_config.eos_token_id = ID["</s>"]
    for part in filter(None, (model, extractor)):
        part.save_pretrained(folder)
    save_tokenizer(folder, chat_template)
    return model
