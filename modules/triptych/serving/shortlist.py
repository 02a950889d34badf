"""The models that the picker may suggest: ungated, under Apache 2.0, and of families that the fused runners take."""

from dataclasses import dataclass

QUANTIZATIONS = ("none", "int8", "int4")
Megabytes = tuple[int, int, int]  # under each of those; benchmarks/shortlist.py prints them


@dataclass(frozen=True)
class Candidate:
    name: str
    download_mb: int
    held_mb: Megabytes  # its weights, as they are served
    read_mb: Megabytes  # those that one token reads
    sees: bool = True
    proven: bool = False  # its real weights have run here


# The best first.
SHORTLIST = (
    Candidate("Qwen/Qwen3.8-27B", 55563, (54728, 28698, 17017), (51244, 26445, 15360)),
    Candidate("Qwen/Qwen3.6-35B-A3B", 71904, (70226, 36674, 21856), (5891, 3062, 1809)),
    Candidate("google/gemma-4-26B-A4B-it", 51612, (51661, 27227, 17520), (7644, 3952, 2497)),
    Candidate("Qwen/Qwen3.5-9B", 19306, (18831, 10165, 6316), (15871, 8190, 4818)),
    Candidate("Qwen/Qwen3.5-4B", 9320, (9089, 5019, 3235), (8410, 4340, 2555)),
    Candidate("google/gemma-4-E2B-it", 10246, (10241, 5758, 3708), (4559, 2351, 1403)),
    Candidate("HuggingFaceTB/SmolLM3-3B", 6150, (6150, 3172, 1883), (6150, 3171, 1883), sees=False, proven=True),
    Candidate("Qwen/Qwen3.5-2B", 4548, (4436, 2615, 1838), (3763, 1941, 1164)),
    Candidate(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3423, (3423, 1765, 1076), (3423, 1765, 1076), sees=False, proven=True
    ),
    Candidate("Qwen/Qwen3.5-0.8B", 1747, (1713, 985, 677), (1504, 776, 468)),
    Candidate("ibm-granite/granite-4.0-350m", 705, (705, 364, 222), (705, 363, 222), sees=False, proven=True),
    Candidate("HuggingFaceTB/SmolVLM-500M-Instruct", 1015, (1018, 622, 489), (724, 373, 257), proven=True),
)
