"""The GPU kernels: assembled and emulated everywhere, and run where there is a GPU."""

import ctypes
import re
import shutil
import subprocess
import sys
import types

import pytest
import torch
from fitting_support import assert_same, find_tool, force_loss_gradients, slope_of, typical

import sbopt
from sbopt.fitting import bundle, cuda, gpu_checks, library, targets

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no CUDA device")


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    return bundle.make_case((21, 10, 10), True, torch.float32)


def assemble(ptx, gpu, folder):
    assert not re.search(r"\b(atom|red|w?mma|call|ftz|approx|extern)\b", ptx)
    # Without a rounding mode, ptxas would be free to fuse these.
    assert not re.search(r"\b(add|sub|mul)\.f(32|64)", ptx)
    (folder / "kernels.ptx").write_text(ptx)
    ptxas = shutil.which("ptxas") or find_tool("ptxas")
    command = [ptxas, "-v", f"-arch={gpu}", "kernels.ptx", "-o", "kernels.cubin"]
    log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stderr
    spills = re.findall(r"(\d+) bytes spill", log)
    assert len(spills) == 2 * ptx.count(".entry") > 0
    assert set(spills) == {"0"}, log


def test_from_a_training_script_to_ptx(sb, script, tmp_path):
    source = """
        from sbopt.fitting.bundle import Network
        net = Network((96, 192, 192, 192), silu=False)
        optimizer = torch.optim.Adam(net.parameters())
        for step in range(3):
            x = torch.randn(5, 96, requires_grad=True)
            energy = net(x, torch.randint(6, (5,)))
            (slope,) = torch.autograd.grad(energy.sum(), x, create_graph=True)
            optimizer.zero_grad()
            (energy.square().mean() + slope.square().mean()).backward()
            optimizer.step()
    """
    assert sb("capture", "-o", "step.mlir", script(source)).status == 0

    def run(tool, *options, text=None):
        command = [find_tool(tool), *options]
        done = subprocess.run(command, input=text, check=True, capture_output=True, text=True)
        assert not done.stderr
        return done.stdout

    raised = run("sb-opt", "--sb-raise-fitting", "--sb-check", "step.mlir")
    assert raised.count("sb.fitting f32") == raised.count("sb.fitting_grad") == 3
    assert not re.search(r'sb.op "(tanh|linear|mm|addmm)', raised)
    lowered = run("sb-opt", "--sb-lower-fitting=target=cuda", text=raised)
    ptx = run("sb-translate", "--emit-ptx", text=lowered)
    for gpu in ("sm_75", "sm_80", "sm_90"):
        assemble(ptx, gpu, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "tile", "gpu"),
    [(torch.float32, 16, "sm_75"), (torch.float32, 64, "sm_90"), (torch.float64, 64, "sm_80")],
)
def test_ragged_widths_assemble(dtype, tile, gpu, tmp_path):
    net = typical(dtype)
    fast = sbopt.compile_fitting(net, net.batch(3))
    options = {"tile_rows": tile, "entries": "energy_and_gradient,weight_second_order"}
    _, ptx, _ = fast.export(tmp_path, target="cuda", processor=gpu, **options)
    assemble(ptx.read_text(), gpu, tmp_path)


def test_the_gpu_checks_hold_under_emulation(case):
    checks = gpu_checks.Checks(case, targets.emulate(case["program"]), torch.device("cpu"))
    checks.repeats()
    got = checks.run_eagerly(case["inputs"]["x"], case["inputs"]["types"])
    torch.testing.assert_close(got, case["results"]["energy_and_gradient"], rtol=1e-5, atol=1e-6)


class Driver:
    """Stands in for CUDA's driver, and hands each launch to the emulator."""

    def __init__(self, program):
        self.code = targets.build_for_gpu(program, "loaded", "energy_and_gradient", 16)
        self.depth, self.streams = 0, []

    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuDeviceGetAttribute(self, value, attribute, device):
        value._obj.value = 49152

    def cuCtxPushCurrent_v2(self, context):
        self.depth += 1

    def cuCtxPopCurrent_v2(self, context):
        self.depth -= 1

    def cuModuleLoadData(self, module, ptx):
        assert self.depth == 1 and b".visible .entry fitting_pack" in ptx

    def cuModuleGetFunction(self, function, module, name):
        function._obj.value = self.code.lookup(name.decode())

    def cuLaunchKernel(self, function, blocks, by, bz, threads, ty, tz, shared, stream, *rest):
        assert self.depth == 1
        self.streams.append(stream.value)
        words = b"".join(ctypes.string_at(address, 8) for address in rest[0])
        return library.library().sbFittingEmulate(function, blocks, threads, words, False)


def test_launches_go_to_the_current_stream(case, monkeypatch):
    driver, stream = Driver(case["program"]), types.SimpleNamespace(cuda_stream=2**40)
    monkeypatch.setattr(cuda, "_driver", lambda: driver)
    monkeypatch.setattr(torch.cuda, "current_stream", {1: stream}.get)
    kernels = targets.get_kernels.__wrapped__(case["program"], torch.device("cuda", 1), True)
    stream.cuda_stream += 1
    got = gpu_checks.run_entry(kernels, "energy_and_gradient", case["inputs"])
    assert_same(got, case["results"]["energy_and_gradient"])
    assert (driver.streams, driver.depth) == ([2**40 + 1] * 3, 0)
    with pytest.raises(IndexError, match="has type"):
        gpu_checks.run_entry(kernels, "forward", {**case["inputs"], "types": torch.arange(131)})
    assert len(driver.streams) == 5


def test_the_bundle_needs_only_pytorch(case, tmp_path):
    path = tmp_path / "gpu.pyz"
    bundle.write(path, [bundle.add_ptx(dict(case))])
    code = "import runpy, sys; sys.modules['sbopt'] = None; runpy.run_path(sys.argv[1])"
    command = [sys.executable, "-c", code, path]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    assert done.returncode == (0 if torch.cuda.is_available() else 3), done.stdout + done.stderr


@needs_gpu
@pytest.mark.parametrize("name", gpu_checks.NAMES)
def test_on_a_gpu(case, name):
    """Each check raises if it fails. Speed is only printed."""
    print(getattr(gpu_checks.on_gpu(bundle.add_ptx(dict(case))), name)())


@needs_gpu
def test_a_module_moves_to_the_gpu():
    net = typical()
    inputs = net.batch(131)
    fast = sbopt.compile_fitting(net, inputs)
    wanted = slope_of(fast, *inputs), force_loss_gradients(fast, *inputs)
    fast.cuda()
    inputs = [each.cuda() for each in inputs]
    assert_same([part.cpu() for part in slope_of(fast, *inputs)], wanted[0])
    torch.testing.assert_close(force_loss_gradients(fast, *inputs), wanted[1], check_device=False)
