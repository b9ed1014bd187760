"""Trains DeePMD-kit on a small synthetic water system under `sb flow --compare`.

It runs twice: as shipped, and with DeePMD-kit's removal of the tracer's detaches turned off. Use a
Python that has sbopt and `deepmd-kit[torch]`. Inductor takes several minutes.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

MOLECULES, FRAMES, BOX = 8, 4, 6.2
UNSTRIPPED = """\
from deepmd.main import main
from deepmd.pt_expt.train import training

training._strip_saved_tensor_detach = lambda *args, **kwargs: None
main()
"""
SETTINGS = {
    "model": {
        "type_map": ["O", "H"],
        "descriptor": {
            "type": "se_e2_a",
            "sel": [12, 24],
            "rcut_smth": 0.5,
            "rcut": 3.5,
            "neuron": [8, 16],
            "axis_neuron": 4,
            "type_one_side": True,
            "seed": 1,
        },
        "fitting_net": {"neuron": [16, 16], "resnet_dt": True, "seed": 1},
    },
    "learning_rate": {"type": "exp", "decay_steps": 10, "start_lr": 1e-3, "stop_lr": 1e-5},
    "loss": {"type": "ener", "start_pref_v": 1, "limit_pref_v": 1},
    "training": {
        "training_data": {"systems": ["water"], "batch_size": 1},
        "numb_steps": 20,
        "seed": 1,
        "enable_compile": True,
    },
}


def write_water(folder: Path) -> None:
    """Jittered molecules on a grid, with random labels: only the gradients' paths matter."""
    rng = np.random.default_rng(0)
    sites = (np.indices((2, 2, 2)).reshape(3, MOLECULES).T + 0.25) * BOX / 2
    shape = np.array([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])
    atoms = (sites[:, None] + shape).reshape(-1, 3)
    arrays = {
        "coord": (atoms + rng.normal(0, 0.1, (FRAMES, *atoms.shape))).reshape(FRAMES, -1),
        "box": np.tile(BOX * np.eye(3).ravel(), (FRAMES, 1)),
        "energy": rng.normal(size=FRAMES),
        "force": rng.normal(size=(FRAMES, atoms.size)),
        "virial": rng.normal(size=(FRAMES, 9)),
    }
    (folder / "set.000").mkdir(parents=True)
    for name, array in arrays.items():
        np.save(folder / "set.000" / name, array)
    (folder / "type.raw").write_text("0\n1\n1\n" * MOLECULES)
    (folder / "type_map.raw").write_text("O\nH\n")


def compare(target: str, *options: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        write_water(Path(scratch, "water"))
        Path(scratch, "input.json").write_text(json.dumps(SETTINGS))
        Path(scratch, "unstripped.py").write_text(UNSTRIPPED)
        command = [sys.executable, "-m", "sbopt", "flow", "--compare", "--steps", "1", *options]
        command += [target, "--pt-expt", "train", "input.json"]
        return subprocess.run(command, cwd=scratch, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["shipped", "unstripped"])
    only = parser.parse_args().only
    as_expected = True
    if only != "unstripped":
        print("As shipped", flush=True)
        as_expected &= compare("dp") == 0
    if only != "shipped":
        print("With the tracer's detaches left in", flush=True)
        as_expected &= compare("unstripped.py", "--bisect") == 1
    return 0 if as_expected else 1


if __name__ == "__main__":
    sys.exit(main())
