"""How much memory the weights of all models may take, and what is said to one that needs more."""

from collections.abc import Mapping

from triptych.errors import InvalidRequestError
from triptych.settings import Settings


def memory_budget(settings: Settings) -> float:
    from triptych.models import hardware

    return hardware.memory_budget(settings)


def require_fit(name: str, needed: int, budget: float, smaller: Mapping[str, int]) -> None:
    """`smaller` has the model's size under other choices."""
    if needed > budget:
        advice = "Choose a smaller model"
        if fitting := [(size, choice) for choice, size in smaller.items() if size <= budget]:
            size, choice = max(fitting)
            advice = f"Use {choice}, which needs {size / 1e9:.2f} GB"
        message = f"{in_words(name, needed, budget)}. {advice}, or raise --memory-budget-gb."
        raise InvalidRequestError(message, param="model")


def in_words(name: str, needed: int, budget: float) -> str:
    return f"{name} needs {needed / 1e9:.2f} GB, and the memory budget is {budget / 1e9:.2f} GB"
