"""Tries intricate schemas in another process first.

llguidance compiles in native code that cannot be interrupted. A long chain of references overflows its stack, which
ends the process, and many patterns keep it busy for minutes.
"""

import hashlib
import subprocess
import sys
import threading

from cachetools import LRUCache, cached

from triptych.errors import InvalidRequestError

TRIAL_SECONDS = 3
PLAIN_CHARACTERS, PLAIN_REFERENCES = 8000, 8
# On a smaller stack than any thread here has, so that what passes there has room to spare.
PROGRAM = """
import sys, threading
sys.path[:] = sys.argv[1:]
from llguidance import LLMatcher
threading.stack_size(2 << 20)
grammars = sys.stdin.read().splitlines()
threading.Thread(target=lambda: [LLMatcher.validate_grammar_with_warnings(each) for each in grammars]).start()
"""

_trials = threading.BoundedSemaphore(2)


def require_safe(grammars: list[str]) -> None:
    """Raise if compiling these, each one line of ASCII, would crash or hang. Other faults show when they are used."""
    text = "\n".join(grammars)
    plain = len(text) <= PLAIN_CHARACTERS and text.count('"$ref"') <= PLAIN_REFERENCES and '"pattern' not in text
    if not plain and (problem := _problem_with(text)):
        raise InvalidRequestError(f"The schema cannot be enforced: {problem}.")


@cached(LRUCache(1024), key=lambda text: hashlib.sha256(text.encode()).digest(), lock=threading.Lock())
def _problem_with(text: str) -> str:
    command = [sys.executable, "-I", "-S", "-c", PROGRAM, *sys.path]
    with _trials:
        try:
            trial = subprocess.run(command, input=text, text=True, capture_output=True, timeout=TRIAL_SECONDS)
        except subprocess.TimeoutExpired:
            message = f"The schema cannot be enforced: compiling it takes over {TRIAL_SECONDS} seconds."
            raise InvalidRequestError(message) from None  # not remembered, since the machine may have been busy
    return "its references are nested too deeply" if trial.returncode else ""
