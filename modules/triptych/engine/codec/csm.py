"""CSM: a backbone writes the first code of each frame, and a small depth decoder the rest."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache

from triptych.engine.codec.backbone import Backbone
from triptych.engine.codec.mimi import MimiStream
from triptych.engine.codec.voicing import CodecBatch, Voicing, draw_codes
from triptych.engine.sampling.draw import Rules
from triptych.engine.stock.cache import StockState
from triptych.types import Sampling

FIRST_FRAMES, LATER_FRAMES = 2, 6  # decoded at once; each lasts 80 ms


class Said(NamedTuple):
    token_ids: list[int]
    frames: list[list[int]]


@dataclass(eq=False)
class CsmVoicing(Voicing):
    token_ids: list[int]
    most_frames: int
    earlier: Said | None  # whose speaker it is to go on as
    frames: list[list[int]] = field(default_factory=list)
    played: int = 0
    progress: "CsmProgress | None" = None


@dataclass
class CsmProgress:
    state: StockState
    hidden: torch.Tensor
    first_rules: Rules
    depth_rules: Rules
    codec: MimiStream


class CsmBatch(CodecBatch[CsmVoicing]):
    def __init__(self, model: Any, seed: int | None) -> None:
        super().__init__()
        self._model, self._backbone = model, Backbone(model.backbone_model)
        unplayable = tuple(range(model.config.codec_config.codebook_size, model.config.vocab_size))
        plain = Sampling(0, seed=seed, suppress_tokens=unplayable)
        self._first, self._depth = (
            _as_configured(plain, each.generation_config) for each in (model, model.depth_decoder)
        )

    def _begin(self, voicing: CsmVoicing) -> None:
        if voicing.progress:
            return
        model, pieces = self._model, []
        if earlier := voicing.earlier:
            ending = [model.config.codebook_eos_token_id] * model.config.num_codebooks
            pieces += [model.embed_text_tokens(self._tensor(earlier.token_ids)), self._embed([*earlier.frames, ending])]
        read = self._backbone.read(torch.cat([*pieces, model.embed_text_tokens(self._tensor(voicing.token_ids))]))
        voicing.progress = CsmProgress(
            *read, Rules(self._first, 0), Rules(self._depth, 0), MimiStream(model.codec_model)
        )

    def _is_ready(self, voicing: CsmVoicing) -> bool:
        return True

    def _write(self, voicings: list[CsmVoicing]) -> None:
        model, rows = self._model, [(each.progress, each) for each in voicings if each.progress]
        hidden, past = torch.stack([row.hidden for row, _ in rows]), DynamicCache(config=model.depth_decoder.config)
        firsts = [(row.first_rules, [frame[0] for frame in each.frames], 0) for row, each in rows]
        frames = [[code] for code in draw_codes(model.lm_head(hidden), firsts)]
        given = {"input_ids": self._tensor([[0, *frame] for frame in frames]), "backbone_last_hidden_state": hidden}
        for _ in range(model.config.num_codebooks - 1):
            logits = model.depth_decoder(**given, cache=past, use_cache=True, logits_to_keep=1).logits[:, -1]
            draws = [
                (row.depth_rules, frame, 1 + len(each.frames)) for (row, each), frame in zip(rows, frames, strict=True)
            ]
            frames = [[*frame, code] for frame, code in zip(frames, draw_codes(logits, draws), strict=True)]
            given = {"input_ids": self._tensor([frame[-1:] for frame in frames])}
        for (_, voicing), frame in zip(rows, frames, strict=True):
            is_end = all(code == model.config.codebook_eos_token_id for code in frame[:-1])
            voicing.frames += [] if is_end else [frame]
            voicing.is_written = is_end or len(voicing.frames) >= voicing.most_frames
        if going := [(row, each.frames[-1]) for row, each in rows if not each.is_written]:
            states = [row.state for row, _ in going]
            following = self._backbone.step(
                states, self._embed([frame for _, frame in going]), [s.length for s in states]
            )
            for (row, _), own in zip(going, following, strict=True):
                row.hidden = own

    def _sound(self, voicing: CsmVoicing) -> None:
        new, enough = voicing.frames[voicing.played :], LATER_FRAMES if voicing.played else FIRST_FRAMES
        if voicing.progress and new and (voicing.is_written or len(new) >= enough):
            voicing.played += len(new)
            voicing.play(voicing.progress.codec.decode(new).float().cpu().numpy())

    def _embed(self, frames: list[list[int]]) -> torch.Tensor:
        return self._model.backbone_model.embed_tokens(self._tensor([frames]))[0]

    def _tensor(self, ids: list[Any]) -> torch.Tensor:
        return torch.tensor(ids, device=self._model.device)


def _as_configured(plain: Sampling, config: Any) -> Sampling:
    if not config.do_sample:
        return replace(plain, temperature=0)
    top_k = 50 if config.top_k is None else config.top_k  # transformers' own default
    return replace(plain, temperature=config.temperature or 1.0, top_k=top_k, top_p=config.top_p or 1.0)
