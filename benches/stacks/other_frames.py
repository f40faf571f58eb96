"""Usage: other_frames.py PPROF_RAW PERF_SCRIPT

Prints the percentage of perf's stacks that we lack, frame for frame as far as perf's go.
"""
import re
import sys

Stack = tuple[tuple[str, int], ...]


def ours(raw: str) -> set[Stack]:
    """Each stack and each of its inner parts, as files and offsets in them."""
    samples, locations, mappings = re.split(r"\n(?:Locations|Mappings)\n", raw)
    files = {
        number: (path, int(start, 16) - int(offset, 16))
        for number, start, offset, path in re.findall(r"^(\d+): (\w+)/\w+/(\w+) (\S+)", mappings, re.M)
    }
    places = {
        number: (files[mapping][0], int(address, 16) - files[mapping][1])
        for number, address, mapping in re.findall(r"^ *(\d+): (\w+) M=(\d+)", locations, re.M)
    }
    stacks: set[Stack] = set()
    for numbers in re.findall(r"^[ \d]+: ([ \d]+)$", samples, re.M):
        stack = tuple(places[number] for number in numbers.split() if number in places)
        stacks.update(stack[:depth] for depth in range(1, len(stack) + 1))
    return stacks


def theirs(script: str) -> list[Stack]:
    """Without those from before the preloaded library starts to record."""
    stacks: list[Stack] = []
    for sample in script.split("\n\n"):
        frames = re.findall(r"^\s+([0-9a-f]+) \((/.*)\)$", sample, re.M)
        stacks.append(tuple((path, int(offset, 16)) for offset, path in frames))
    ends_in_loader = [bool(stack) and "/ld-linux" in stack[-1][0] for stack in stacks]
    is_ours = [any("libperfcore" in path for path, _ in stack) for stack in stacks]
    return [stack for stack, early, own in zip(stacks, ends_in_loader, is_ours) if stack and not early and not own]


with open(sys.argv[1], errors="replace") as raw_file, open(sys.argv[2], errors="replace") as script_file:
    known = ours(raw_file.read())
    wanted = theirs(script_file.read())
print(f"{100 * sum(stack not in known for stack in wanted) / len(wanted):.2f}")
