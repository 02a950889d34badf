"""What a peft model in memory needs before its layers are run without it."""

from typing import Any

from triptych.errors import InvalidRequestError


def settle_adapters(model: Any) -> None:
    """Refuses an adapter that acts outside the layers, and does now what their next forward pass would."""
    config = getattr(model, "active_peft_config", None)
    outside = config and (config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None))
    if outside and model.has_active_enabled_adapter:
        message = "The model's adapter adds to the prompt or waits for tokens in it, which only peft itself can do."
        raise InvalidRequestError(message, param="model")
    for module in model.modules():
        # A copy would take the update out of the weights that it shares, and the original would not know.
        if vars(module).get("merged_adapters") and module.disable_adapters:
            module.unmerge()
