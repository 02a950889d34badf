"""gpt-oss: attention with sinks, every other layer through a window, and experts with a clamped gate."""

from triptych.engine.families import conventions as usual
from triptych.engine.families.conventions import Config
from triptych.engine.families.description import (
    Activation,
    Decoder,
    Experts,
    Layer,
)


def describe(config: Config) -> Decoder:
    def layer(name: str, index: int) -> Layer:
        attention = usual.attention(config, name, window=usual.window(config, index), sinks=f"{name}.self_attn.sinks")
        experts = Experts(
            router=f"{name}.mlp.router",
            gate_up=f"{name}.mlp.experts.gate_up_proj",
            down=f"{name}.mlp.experts.down_proj",
            activation=Activation("clamped", config.swiglu_alpha, config.swiglu_limit),
            used=config.num_experts_per_tok,
            interleaved=True,
        )
        return usual.layer(name, attention, experts)

    return usual.decoder(config, layer)
