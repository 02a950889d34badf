"""Qwen2.5-Omni's talker, which writes codes from the thinker's hidden states while the thinker writes the text."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from triptych.engine.codec.backbone import Backbone
from triptych.engine.codec.token_to_wave import WaveStream
from triptych.engine.codec.voicing import CodecBatch, Voicing, draw_codes
from triptych.engine.kv.cache import CacheBudget
from triptych.engine.runner import Feed
from triptych.engine.sampling.draw import Rules
from triptych.engine.stock.cache import StockState
from triptych.engine.stock.runner import StockRunner
from triptych.models.speech_output import SpeechOutput
from triptych.types import Prompt, Sampling

# As transformers' `generate` has them.
MANNER: dict[str, Any] = {"temperature": 0.9, "top_k": 40, "top_p": 0.8, "repetition_penalty": 1.05}
FEWEST_ALLOWED, CODES_A_TOKEN = 150, 50  # a talker that never ends is stopped after a second for each token of text


@dataclass(eq=False)
class TalkerVoicing(Voicing):
    prompt: Prompt
    speaker: str
    seed: int | None
    thoughts: dict[int, tuple[torch.Tensor, np.ndarray]] = field(default_factory=dict)  # by token: state, position
    tokens_to_say: int | None = None  # of the answer, once no more will be
    codes: list[int] = field(default_factory=list)
    progress: "TalkerProgress | None" = None

    def thought(self, at: int) -> torch.Tensor | None:
        """For a token of the answer."""
        found = self.thoughts.get(len(self.prompt.token_ids) + at)
        return found[0] if found and (self.tokens_to_say is None or at < self.tokens_to_say) else None


@dataclass
class TalkerProgress:
    state: StockState
    hidden: torch.Tensor | None  # from which the next code is drawn; None until the last one has been read
    position: int
    rules: Rules
    wave: WaveStream


class TalkerBatch(CodecBatch[TalkerVoicing]):
    def __init__(self, speech_output: SpeechOutput, embed_text: Any) -> None:
        super().__init__()
        self._speech_output, self._talker, self._embed_text = speech_output, speech_output.talker, embed_text
        self._backbone = Backbone(speech_output.talker.model)
        self._ends = (self._talker.codec_pad_token, self._talker.codec_eos_token)
        playable = speech_output.token2wav.config.dit_config.num_embeds + 1
        self._suppressed = tuple(
            {*range(playable, self._talker.codebook_size), self._talker.codec_bos_token} - {*self._ends}
        )

    def following(self, prompt: Prompt) -> TalkerVoicing | None:
        return next((each for each in (*self._running, *self._arriving.copy()) if each.prompt is prompt), None)

    def _begin(self, voicing: TalkerVoicing) -> None:
        if voicing.progress:
            return
        if (first := voicing.thought(0)) is None:
            voicing.is_written = voicing.tokens_to_say is not None
            return
        talker, speaker, count = (
            self._talker,
            self._speech_output.speakers[voicing.speaker],
            len(voicing.prompt.token_ids),
        )
        states, positions = zip(*(voicing.thoughts.pop(at) for at in range(count)), strict=True)
        opening = torch.stack([self._text(speaker["bos_token"]), first])
        embeddings = torch.cat(
            [torch.stack(states), opening + self._codes([talker.codec_pad_token, talker.codec_bos_token])]
        )
        following = int(np.max(positions)) + 1
        placed = torch.tensor(
            np.stack([*positions, np.full(3, following), np.full(3, following + 1)], 1), device=first.device
        )
        rules = Rules(Sampling(0, seed=voicing.seed, suppress_tokens=self._suppressed, **MANNER), 0)
        read = self._backbone.read(talker.thinker_to_talker_proj(embeddings), placed)
        voicing.progress = TalkerProgress(
            *read, following + 2, rules, WaveStream(self._speech_output.token2wav, speaker, rules.seed)
        )

    def _is_ready(self, voicing: TalkerVoicing) -> bool:
        has_text = voicing.tokens_to_say is not None or voicing.thought(len(voicing.codes)) is not None
        return bool(voicing.progress) and has_text

    def _write(self, voicings: list[TalkerVoicing]) -> None:
        talker, rows = self._talker, [(each.progress, each) for each in voicings if each.progress]
        if unread := [(row, each) for row, each in rows if row.hidden is None]:
            texts = torch.stack([self._next_text(each) for _, each in unread])
            embeddings = talker.thinker_to_talker_proj(self._codes([each.codes[-1] for _, each in unread]) + texts)
            states, positions = [row.state for row, _ in unread], [row.position for row, _ in unread]
            for (row, _), hidden in zip(unread, self._backbone.step(states, embeddings, positions), strict=True):
                row.hidden, row.position = hidden, row.position + 1
        logits = talker.codec_head(torch.stack([row.hidden for row, _ in rows if row.hidden is not None]))
        opening = [talker.codec_mask_token, talker.codec_pad_token, talker.codec_bos_token]  # which the penalty counts
        codes = draw_codes(logits, [(row.rules, [*opening, *each.codes], 0) for row, each in rows])
        for (row, voicing), code in zip(rows, codes, strict=True):
            row.hidden = None
            voicing.codes += [] if code in self._ends else [code]
            most = FEWEST_ALLOWED + CODES_A_TOKEN * (voicing.tokens_to_say or len(voicing.codes))
            voicing.is_written = code in self._ends or len(voicing.codes) >= most

    def _sound(self, voicing: TalkerVoicing) -> None:
        while (row := voicing.progress) and (samples := row.wave.decode(voicing.codes, voicing.is_written)) is not None:
            voicing.play(samples.float().cpu().numpy())

    def _next_text(self, voicing: TalkerVoicing) -> torch.Tensor:
        if (thought := voicing.thought(at := len(voicing.codes))) is not None:
            return thought
        return self._text(self._talker.text_eos_token if at == voicing.tokens_to_say else self._talker.text_pad_token)

    def _text(self, token: int) -> torch.Tensor:
        return self._embed_text(torch.tensor(token, device=self._talker.device))

    def _codes(self, codes: list[int]) -> torch.Tensor:
        return self._talker.get_input_embeddings()(torch.tensor(codes, device=self._talker.device))


class ThinkerRunner(StockRunner):
    """Hands the talker what the thinker makes of each token of a spoken chat."""

    def __init__(self, model: Any, budget: CacheBudget, speech_output: SpeechOutput) -> None:
        self.codec = self._talker = TalkerBatch(speech_output, model.get_input_embeddings())
        self._hidden = torch.zeros(0)
        model.model.language_model.register_forward_hook(self._keep_hidden)
        super().__init__(model, budget)

    def _keep_hidden(self, _module: Any, _inputs: Any, output: Any) -> None:
        self._hidden = output.last_hidden_state

    def _read(self, feed: Feed[StockState]) -> torch.Tensor:
        positions = self._spans.positions(feed)
        logits = super()._read(feed)
        self._hand_on(feed, self._hidden[0], positions)
        return logits

    def _decode(self, feeds: list[Feed[StockState]]) -> torch.Tensor:
        positions = list(map(self._spans.positions, feeds))
        logits = super()._decode(feeds)
        for each in zip(feeds, self._hidden, positions, strict=True):
            self._hand_on(*each)
        return logits

    def _hand_on(self, feed: Feed[StockState], hidden: torch.Tensor, positions: np.ndarray) -> None:
        if not (voicing := self._talker.following(feed.prompt)):
            return
        start = feed.state.length - len(feed.tokens)
        embedded = self._model.get_input_embeddings()(torch.tensor(feed.tokens, device=self.device))
        for span in (span for span in feed.prompt.spans if start <= span.start < feed.state.length):
            embedded[span.start - start : span.end - start] = 0
        voicing.thoughts |= dict(enumerate(zip(hidden + embedded, positions.T, strict=True), start))
