"""A model in GGUF files, read as transformers would have it: its config, its tokenizer and its tensors."""
