"""A tool that can be run here, whatever is behind it."""

import json
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from triptych.streams.stream import Stream
from triptych.types import Step, ToolCall

DECLINED = "The user declined this call."
NOT_RUN = "The user stopped the answer before this call ran."
UNKNOWN = "The outcome is unknown, so the call may have taken effect."


class ToolError(Exception):
    """Its words go to the model as they are."""


class OutcomeUnknown(ToolError):
    """A model that was told of a failure would do again what may have been done."""


@dataclass(frozen=True)
class Runnable:
    name: str
    description: str
    parameters: Mapping[str, Any]
    run: Callable[[dict[str, Any], Stream], str]  # the stream's end is the sign to give up
    needs_approval: bool = False

    @property
    def definition(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}

    def step(self, call: ToolCall, stream: Stream) -> Step:
        """Any failure is the call's result, for the model to mend or to report."""
        try:
            if not isinstance(arguments := json.loads(call.arguments or "{}"), dict):
                raise ToolError("The arguments must be a JSON object.")
            result, failed = self.run(arguments, stream), False
        except OutcomeUnknown as error:
            result, failed = f"{UNKNOWN} {error}", True
        except CancelledError:
            return stopped(call)
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
            result, failed = f"Error: {cause}", True
        return Step(call.name, call.arguments, result.encode(errors="replace").decode(), failed)


def declined(call: ToolCall) -> Step:
    return Step(call.name, call.arguments, DECLINED, failed=True)


def stopped(call: ToolCall) -> Step:
    return Step(call.name, call.arguments, f"{UNKNOWN} The user stopped it while it ran.", failed=True)


def not_run(call: ToolCall) -> Step:
    return Step(call.name, call.arguments, NOT_RUN, failed=True)


def result_label(step: Step) -> str:
    """What stands over a result in a conversation."""
    endings = {DECLINED: "was declined", NOT_RUN: "was not run", UNKNOWN: "has an unknown outcome"}
    ending = next((words for start, words in endings.items() if step.result.startswith(start)), "failed")
    return f"{step.name} {ending}" if step.failed else f"Result of {step.name}"


def result_message(call: ToolCall, step: Step) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": call.id, "content": step.result}
