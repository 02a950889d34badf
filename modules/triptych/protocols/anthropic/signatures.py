"""A thinking block's signature. It proves nothing, but clients send back only blocks that have one."""

import base64

PREFIX = "triptych."


def sign(omitted: str) -> str:
    """Thinking that the client asked not to see travels in its signature, so the model has it in the next turn."""
    return PREFIX + base64.b64encode(omitted.encode()).decode()


def omitted_in(signature: str) -> str:
    """Nothing, for another server's signature."""
    try:
        return base64.b64decode(signature.removeprefix(PREFIX)).decode() if signature.startswith(PREFIX) else ""
    except ValueError:
        return ""
