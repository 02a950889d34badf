"""Forces rare token sequences and faults on the real engine, by standing in for the model's arithmetic."""

import time

import torch


class Script:
    def __init__(self, backend, monkeypatch):
        self._backend, self._monkeypatch = backend, monkeypatch
        self.vocabulary = backend._vocabulary
        self.prompts = []

    def __call__(self, *pieces, fail_at=None, delay=0):
        """Each piece is a text or a token id. The model ends its turn after them."""
        tokens = [t for piece in pieces for t in ([piece] if isinstance(piece, int) else self.vocabulary.encode(piece))]
        tokens.append(self.vocabulary.tokenizer.eos_token_id)
        engine = self._backend.engine
        cache = engine.runner.cache

        def keep(state, seed, keys):
            """The states made here hold nothing, so none may be kept, even of a job that outlives its test."""
            if hasattr(state, "is_scripted"):
                return cache.free(state)
            return type(cache).keep(cache, state, seed, keys)

        cache.keep = keep

        def forward(feeds):
            rows = []
            time.sleep(delay)
            for feed in feeds:
                feed.state.length += len(feed.tokens)
                feed.state.is_scripted = True
                self.prompts[:] = [self.vocabulary.decode(feed.prompt.token_ids)]
                for end in range(feed.state.length - feed.logit_rows + 1, feed.state.length + 1):
                    position = end - len(feed.prompt.token_ids)
                    if position == fail_at:
                        raise RuntimeError("scripted fault")
                    rows.append(torch.zeros(self.vocabulary.size, dtype=torch.float32))
                    rows[-1][tokens[min(position, len(tokens) - 1)]] = 60
            return (torch.stack(rows) if rows else torch.zeros(0, self.vocabulary.size, dtype=torch.float32)).to(
                engine.runner.device
            )

        self._monkeypatch.setattr(engine.runner, "forward", forward)

    @property
    def prompt(self):
        return self.prompts[0]

    def undo(self):
        self._monkeypatch.undo()
