"""Tries intricate schemas and grammars in another process first.

llguidance compiles in native code that cannot be interrupted. A long chain of references overflows its stack, which
ends the process, and many patterns keep it busy for minutes.
"""

import hashlib
import json
import re
import subprocess
import sys
import threading

from cachetools import LRUCache, cached

from triptych.errors import GenerationError, InvalidRequestError

TRIAL_SECONDS = 3
KILLED = (-9, -15)  # by SIGKILL and SIGTERM
PLAIN_CHARACTERS, PLAIN_REFERENCES = 8000, 8
PLAIN_KIND = re.compile(r"start: (%json \{.*\}|/(\\.|[^\\/*+?{])*/)")  # one schema, or a regex that repeats nothing
# On a smaller stack than any thread here has, so that what passes there has room to spare.
PROGRAM = """
import json, sys, threading
sys.path[:] = sys.argv[1:]
from llguidance import LLMatcher
threading.stack_size(2 << 20)
grammars = json.load(sys.stdin)
threading.Thread(target=lambda: [LLMatcher.validate_grammar_with_warnings(each) for each in grammars]).start()
"""

_trials = threading.BoundedSemaphore(2)


def require_safe(grammars: list[str], salt: str, param: str | None = None) -> None:
    """Raise if compiling these would crash or hang. Other faults show when they are used. `salt` is the caller's."""
    if _are_plain(grammars):
        return
    try:
        if _survive(json.dumps(grammars), salt):
            return
        problem = "its references are nested too deeply"
    except subprocess.TimeoutExpired:  # not remembered, since the machine may have been busy
        problem = f"compiling it takes over {TRIAL_SECONDS} seconds"
    raise InvalidRequestError(f"{repr(param) if param else 'The schema'} cannot be enforced: {problem}.", param=param)


def _are_plain(grammars: list[str]) -> bool:
    text = "".join(grammars)
    short = len(text) <= PLAIN_CHARACTERS and text.count('"$ref"') <= PLAIN_REFERENCES
    return short and '"pattern' not in text and all(map(PLAIN_KIND.fullmatch, grammars))


@cached(LRUCache(1024), key=lambda text, salt: (hashlib.sha256(text.encode()).digest(), salt), lock=threading.Lock())
def _survive(grammars: str, _salt: str) -> bool:
    command = [sys.executable, "-I", "-S", "-c", PROGRAM, *sys.path]
    with _trials:
        trial = subprocess.run(command, input=grammars, text=True, capture_output=True, timeout=TRIAL_SECONDS)
    if trial.returncode in KILLED:  # which says nothing of the schema, and so must not be remembered
        raise GenerationError("The schema could not be checked: its process was killed. Memory may be short.")
    return not trial.returncode
