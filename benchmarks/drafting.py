"""What a draft model gains on free prose, against the same model with speculation off.

python benchmarks/drafting.py [--quantization int8]
"""

import sys
from functools import partial

from features import rate, row
from timing import SUBJECTS, Server, essay, medians, started

MAIN, DRAFT = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"


def main() -> None:
    flags = ("--chat-model", MAIN, "--tabs", "chat", *sys.argv[1:])
    with started(*flags, "--draft-model", DRAFT) as (drafted, _), started(*flags, "--no-speculation") as (plain, _):
        servers = {"drafted": Server(f"{drafted}/v1", MAIN), "plain": Server(f"{plain}/v1", MAIN)}
        if len({server.ask(essay(SUBJECTS[0]), 32).text for server in servers.values()}) > 1:
            raise SystemExit("The draft model changed a greedy answer.")
        prompts = [essay(subject) for subject in SUBJECTS[1:3]]
        for title, options in (("Greedy", {}), ("Temperature 0.7", {"temperature": 0.7, "seed": 1})):
            row(title, medians(1, **{name: partial(rate, each, prompts, **options) for name, each in servers.items()}))


if __name__ == "__main__":
    main()
