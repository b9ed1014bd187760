"""`sb compare` on two large folders, against loading each pair in NumPy and calling allclose."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRITE = """
import sys, numpy as np
count, megabytes = map(int, sys.argv[1:])
x = np.random.default_rng(0).standard_normal((megabytes * 256, 1024), np.float32)
for index in range(count):
    np.save(f"a/{index}.npy", x + index)
    np.save(f"b/{index}.npy", (x + index) * np.float32(1 + 1e-6))
"""
NUMPY = """
import os, numpy as np
assert all([np.allclose(np.load(f"a/{n}"), np.load(f"b/{n}"), 1e-5, 1e-5) for n in os.listdir("a")])
"""


def measure(command, folder):
    """Elapsed seconds, processor seconds and peak megabytes of a whole process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=64, help="in each folder")
    parser.add_argument("--megabytes", type=int, default=32, help="in each file")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    commands = {
        "numpy": [sys.executable, "-c", NUMPY],
        "sb": [sys.executable, "-m", "sbopt", "compare", "a", "b"],
    }
    with tempfile.TemporaryDirectory() as folder:
        for side in "ab":
            Path(folder, side).mkdir()
        measure([sys.executable, "-c", WRITE, str(options.files), str(options.megabytes)], folder)
        runs = [{n: measure(c, folder) for n, c in commands.items()} for _ in range(options.rounds)]
    best = {}
    for name in commands:
        elapsed, busy, memory = zip(*(run[name] for run in runs), strict=True)
        best[name] = min(elapsed), min(busy)
        print(f"{name}: {min(elapsed):.2f} s, processor {min(busy):.2f} s, {max(memory):.0f} MB")
    elapsed, busy = (peer / ours for peer, ours in zip(best["numpy"], best["sb"], strict=True))
    print(f"sb is {elapsed:.1f}x as fast, and {busy:.1f}x in processor time")


if __name__ == "__main__":
    main()
