"""Models such as wav2vec2, which give each frame a token or a blank."""

from itertools import groupby
from typing import Any

from triptych.speech.recognisers.framewise import Clip, Emission, FramewiseRecogniser


class Ctc(FramewiseRecogniser):
    def _emit(self, inputs: Any, batch: list[Clip]) -> list[list[Emission]]:
        best = self._model(**inputs).logits.float().log_softmax(-1).max(-1)
        longest, emitted = max(clip.window.seconds for clip in batch), []
        for clip, tokens, logprobs in zip(batch, best.indices.tolist(), best.values.tolist(), strict=True):
            frames = range(round(len(tokens) * clip.window.seconds / longest))
            runs = [(token, list(run)) for token, run in groupby(frames, tokens.__getitem__)]
            spoken = ((token, run) for token, run in runs if token != self._model.config.pad_token_id)
            emitted.append([Emission(token, run[0], run[-1] + 1, logprobs[run[0]]) for token, run in spoken])
        return emitted
