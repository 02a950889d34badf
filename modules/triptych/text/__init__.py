"""Between text and token ids: prompts, stop strings, replies and grammars."""
