"""Parakeet's transducers: a small recurrent decoder walks along the frames, and in TDT also says how far to step."""

from typing import Any

import torch

from triptych.speech.recognisers.framewise import Clip, Emission, FramewiseRecogniser


class Transducer(FramewiseRecogniser):
    def _emit(self, inputs: Any, batch: list[Clip]) -> list[list[Emission]]:
        model, config = self._model, self._model.config
        encoded = model.get_audio_features(**inputs, output_attention_mask=True)
        frames, lengths = encoded.pooler_output, encoded.attention_mask.sum(-1).tolist()
        emitted: list[list[Emission]] = [[] for _ in batch]
        at, written_here = [0] * len(batch), [0] * len(batch)
        predicted, memory = self._predict([config.blank_token_id] * len(batch), None)
        while rows := [row for row, length in enumerate(lengths) if at[row] < length]:
            logits = model.joint(predicted[rows], frames[rows, [at[row] for row in rows]]).float()
            best, wrote = logits[:, : config.vocab_size].log_softmax(-1).max(-1), []
            choices = zip(rows, best.indices.tolist(), best.values.tolist(), self._steps(logits), strict=True)
            for row, token, logprob, step in choices:
                if token != config.blank_token_id:
                    emitted[row].append(Emission(token, at[row], at[row] + max(1, step), logprob))
                    written_here[row] += 1
                    wrote.append(row)
                if step or token == config.blank_token_id or written_here[row] >= config.max_symbols_per_step:
                    at[row], written_here[row] = at[row] + max(1, step), 0
            if wrote:
                tokens = [emitted[row][-1].token for row in wrote]
                predicted[wrote], memory[:, :, wrote] = self._predict(tokens, memory[:, :, wrote])
        return emitted

    def _predict(self, tokens: list[int], memory: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
        """`memory` is the LSTM's two states, [2, layers, rows, width]."""
        decoder = self._model.decoder
        embedded = decoder.embedding(torch.tensor(tokens, device=self._model.device)[:, None])
        output, states = decoder.lstm(embedded, None if memory is None else tuple(memory))
        return decoder.decoder_projector(output[:, 0]), torch.stack(states)

    def _steps(self, logits: torch.Tensor) -> list[int]:
        config = self._model.config
        if not (durations := getattr(config, "durations", None)):
            return [0] * len(logits)
        return [durations[each] for each in logits[:, config.vocab_size :].argmax(-1).tolist()]
