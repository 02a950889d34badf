"""FastChat's front end writes the prompt, so the model's own template is taken apart into its terms."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from triptych.types import Message

NO_COLON_SINGLE = 4  # FastChat's SeparatorStyle: the system text, then role + message + separator for each turn


def conversation_template(prompt_of: Callable[..., str]) -> dict[str, Any]:
    """`prompt_of` gives the model's own prompt for some messages."""

    def render(*roles: Any) -> str:
        return prompt_of(*(Message(role, (f"\u2063{role}\u2063",)) for role in roles))

    pieces = render("system", "user", "assistant", "user").split("\u2063")[::2]
    before_system, before_user, before_answer, after_answer = pieces[:4]
    # Each gap is the end of one turn and the start of the next; what the gaps have in common is the end.
    end = "".join(
        a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(before_answer, after_answer, strict=False))
    )
    end = end[: end.rfind("\n") + 1] if "\n" in end.rstrip("\n") else end
    user, assistant = after_answer[len(end) :], before_answer[len(end) :]
    bare = render("user").partition("\u2063")[0]
    default_system = bare.removeprefix(before_system).removesuffix(before_user) if bare.endswith(before_user) else ""
    return {
        "name": "triptych",
        "system_template": before_system + "{system_message}" + before_user.removesuffix(user),
        "system_message": default_system,
        "roles": [user, assistant],
        "messages": [],
        "offset": 0,
        "sep_style": NO_COLON_SINGLE,
        "sep": end,
        "sep2": None,
        "stop_str": None,
        "stop_token_ids": None,
    }
