#!/usr/bin/env python3
"""Counts the page faults and the CPU time of some Python code, through ctypes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

library: ctypes.CDLL = ctypes.CDLL("libperfcore.so.0")
library.perfcore_last_error.restype = ctypes.c_char_p
library.perfcore_counters_close.restype = None


class Value(ctypes.Structure):
    """struct perfcore_value"""

    _fields_ = [
        ("raw", ctypes.c_uint64),
        ("value", ctypes.c_double),
        ("running", ctypes.c_double),
        ("flags", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
        ("samples", ctypes.c_uint64),
        ("lost", ctypes.c_uint64),
    ]


def check(result: int) -> None:
    if result < 0:
        raise OSError(-result, library.perfcore_last_error().decode())


@contextmanager
def counting(*events: str) -> Iterator[dict[str, float]]:
    """Counts on this thread. The dictionary has the values once the block has ended."""
    counters = ctypes.c_void_p()
    values = (Value * len(events))()
    counts: dict[str, float] = {}
    check(library.perfcore_counters_open(",".join(events).encode(), None, ctypes.byref(counters)))
    try:
        check(library.perfcore_counters_start(counters))
        yield counts
        check(library.perfcore_counters_read(counters, values, ctypes.c_size_t(len(values))))
        counts.update((event, value.value) for event, value in zip(events, values))
    finally:
        library.perfcore_counters_close(counters)


def main() -> None:
    for attempt in ("first", "second", "third"):
        with counting("page-faults", "task-clock") as counts:
            sum([number * number for number in range(200_000)])
        print(f"{attempt} run: {counts['page-faults']:.0f} faults, {counts['task-clock'] / 1e6:.1f} ms")


if __name__ == "__main__":
    main()
