"""The limits of this process's control groups, as containers, systemd and Slurm set them. A parent's bind too."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def most_cores() -> float:
    """By quota. A cpuset shows in the process's affinity."""
    limits = [math.inf]
    for folder in _folders("cpu"):
        v1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        limits += [each[0] / each[1] for each in (_numbers(folder / "cpu.max"), v1) if len(each) == 2 and min(each) > 0]
    return min(limits)


def most_bytes() -> float:
    """Past `memory.high` a process is not killed, but slowed to a crawl."""
    names = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (limit for folder in _folders("memory") for name in names for limit in _numbers(folder / name))
    return min((limit for limit in limits if limit > 0), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Of the process's group and each one above it, in both versions: a machine may mount the two together."""
    groups: dict[str, PurePosixPath] = {}  # by controller; version 2 has one group, under no name
    for line in _text(PROC / "cgroup").splitlines():
        if parts := re.fullmatch(r"\d+:([^:]*):(.*)", line):
            groups |= dict.fromkeys(parts[1].split(","), PurePosixPath(parts[2]))
    for line in _text(PROC / "mountinfo").splitlines():
        if not (mount := re.fullmatch(r"\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)", line)):
            continue
        root, top = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in mount.group(1, 2))
        if mount[3] == "cgroup2" or controller in mount[4].split(","):
            group = groups.get("" if mount[3] == "cgroup2" else controller)
            # A container is shown its own group as the top, and may be told the host's name for it.
            is_below = group and group.is_relative_to(root) and ".." not in group.parts
            below = group.relative_to(root) if group and is_below else PurePosixPath()
            yield from (Path(top, each) for each in (below, *below.parents))


def _numbers(path: Path) -> list[float]:
    try:
        return [float(word) for word in _text(path).split()]
    except ValueError:  # "max"
        return []


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
