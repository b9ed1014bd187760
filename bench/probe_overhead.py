"""How much a probe slows a training step of a small GPT, as a ratio to the same step unprobed."""

import argparse
import runpy
import tempfile
import time
from pathlib import Path

import torch

import sbopt

gpt = runpy.run_path(str(Path(__file__).parents[1] / "examples/small_gpt.py"))
# Width, depth, sequence length and batch size.
SIZES = [(64, 2, 32, 8), (128, 4, 64, 16), (256, 4, 128, 8)]
PROBES = {"module": {}, "op": {"level": "op"}, "hash": {"format": "hash"}}


def fastest_step(model, optimizer, batch):
    """In processor time, which other programs disturb least."""
    times = []
    for _ in range(3):
        start = time.process_time()
        gpt["train_step"](model, optimizer, batch)
        times.append(time.process_time() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    for width, depth, length, batch in SIZES:
        model = gpt["GPT"](width, depth, length)
        run = model, torch.optim.AdamW(model.parameters()), batch
        times = {name: [] for name in ("plain", *PROBES)}
        for _ in range(rounds):
            times["plain"].append(fastest_step(*run))
            for name, options in PROBES.items():
                with tempfile.TemporaryDirectory() as out, sbopt.probe(out, **options) as report:
                    times[name].append(fastest_step(*run))
                assert report.status == 0, str(report)
        plain = min(times["plain"])
        ratios = ", ".join(f"{name} {min(times[name]) / plain:.2f}x" for name in PROBES)
        print(f"width {width}, {depth} layers, {batch} x {length}: {plain * 1e3:.0f} ms; {ratios}")


if __name__ == "__main__":
    main()
