"""A tiny random model with a real chat tokenizer, for tests that change its weights."""

import torch
from transformers import AutoTokenizer

from tests.support import tiny
from tests.support.apps import CHAT


def tiny_pair():
    return tiny.language_model("llama", vocab_size=49152), AutoTokenizer.from_pretrained(CHAT)


def changed(pair):
    """In place, through `data`, which leaves a tensor's count of its changes as it was."""
    head = pair[0].get_output_embeddings().weight
    head.data.copy_(torch.roll(head.data, 7, 0))
    return pair


def saved(pair, folder):
    for part in pair:
        part.save_pretrained(folder)
    return str(folder)
