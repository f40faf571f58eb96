"""Checks each location of `pprof -raw` on stdin against llvm-symbolizer: its frames, and the line of each."""
import json
import re
import subprocess
import sys


def load_bias(path: str, start: str, offset: str) -> int:
    headers = subprocess.check_output(["readelf", "-lW", path], text=True)
    file_offset, address = re.findall(r"LOAD +(\w+) +(\w+) .* R ?E", headers)[0]
    return int(start, 16) - int(offset, 16) + int(file_offset, 16) - int(address, 16)


def compare(path: str, bias: int, ours: list[tuple[str, str]]) -> int:
    """Returns how many of the locations have lines."""
    request = "".join(f"{int(address, 16) - bias:#x}\n" for address, _ in ours)
    command = ["llvm-symbolizer", "--output-style=JSON", "--no-demangle", "--obj", path]
    # It would otherwise ask the debuginfod servers that the environment names.
    answers = subprocess.check_output(["env", "-u", "DEBUGINFOD_URLS", *command], input=request, text=True)
    compared = 0
    for (address, frames), answer in zip(ours, answers.splitlines()):
        theirs = [frame["Line"] for frame in json.loads(answer)["Symbol"]]
        lines = [int(line) for line in re.findall(r":(\d+)(?::\d+)? s=", frames)]
        if theirs[0]:
            assert lines == theirs, (path, address, frames, answer)
            compared += 1
    return compared


locations, mappings = sys.stdin.read().split("\nLocations\n")[1].split("\nMappings\n")
total = 0
for number, start, offset, path in re.findall(r"^(\d+): (\w+)/\w+/(\w+) (\S+)", mappings, re.M):
    found = re.findall(rf"^ *\d+: (\w+) M={number} (.*(?:\n {{9,}}\S.*)*)", locations, re.M)
    total += compare(path, load_bias(path, start, offset), found)
print(total, "locations have the same lines")
sys.exit(0 if total else 77)
