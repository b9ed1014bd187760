"""TorchScript archives: control flow, shapes, methods, and files that cannot be read."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import faulty_models as models
import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def findings(sb):
    def run(model, *options):
        models.script(model).save("model.pt")
        result = sb("check", "--json", "-", *options, "model.pt")
        assert result.status in (0, 1, 2), result.err
        return json.loads(result.out)["findings"]

    return run


@pytest.fixture
def translate(tool, sb):
    def run(*words, command=None, **environment):
        words = [command or tool("sb-translate"), "--import-torchscript", *words]
        environment = {**os.environ, **environment}
        return subprocess.run(words, capture_output=True, text=True, check=False, env=environment)

    return run


def summary(found):
    return [(f["level"], f["kind"], f["location"]["line"], f["parameters"]) for f in found]


class Untaken(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4, bias=False), nn.Linear(4, 1)

    def forward(self, x, frozen: bool = False):
        h = self.body(x)
        if frozen:
            h = h.detach()  # here
        return self.head(h)


def test_a_detach_in_an_untaken_branch(findings):
    line = models.marked_line(Untaken)
    found = findings(Untaken())
    assert summary(found) == [("check", "dead-param", line, ["body.weight"])]
    assert found[0]["message"].endswith("on one branch")
    assert [(r["line"], r["note"]) for r in found[0]["related"]] == [
        (line - 1, "only when this condition is true")
    ]
    assert findings(Untaken(), "--input-shapes=frozen=False") == []
    assert findings(Untaken(), "--input-shapes=frozen=True")[0]["level"] == "bug"


class Configured(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4, bias=False), nn.Linear(4, 1)
        self.frozen = False

    def forward(self, x):
        h = self.body(x)
        if self.frozen:
            h = h.detach()  # here
        if not self.training:
            return self.head(h).detach()
        return self.head(h)


def test_a_branch_that_a_setting_turns_off(findings):
    found = findings(Configured())
    assert summary(found) == [
        ("check", "dead-param", models.marked_line(Configured), ["body.weight"])
    ]
    assert "settings now rule out" in found[0]["related"][0]["note"]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.read = nn.LSTMCell(4, 6), nn.Linear(6, 6)
        self.lost = nn.Linear(6, 6, bias=False)

    def forward(self, x):
        state = x.new_zeros(x.size(0), 6), x.new_zeros(x.size(0), 6)
        outputs = []
        extras = {"sum": state[0]}
        for t in range(x.size(1)):
            state = self.cell(x[:, t], state)
            outputs.append(self.read(state[0]))
            extras["sum"] = extras["sum"] + self.lost(state[1]).detach()  # here
        while bool(extras["sum"].abs().max() > 1):
            extras["sum"] = extras["sum"] / 2
        return torch.stack(outputs, 1), extras


@pytest.mark.parametrize("shapes", ["", "x=[2,3,4]", "x=[batch,time,4]:f32"])
def test_gradients_follow_loops_lists_and_dicts(findings, translate, shapes):
    found = findings(Recurrent(), f"--input-shapes={shapes}")
    assert summary(found) == [("bug", "dead-param", models.marked_line(Recurrent), ["lost.weight"])]
    assert "sb.loop" in translate("model.pt", f"--input-shapes={shapes}").stdout


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.fit = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))
        self.charge = nn.Linear(3, 1, bias=False)

    def forward(self, coord):
        return self.fit(coord).sum(1) + self.charge(coord).sum(1)

    @torch.jit.export
    def force(self, coord, graph: bool):
        coord = coord.detach().requires_grad_(True)
        energy = self.fit(coord.view(-1, 3)).sum()
        slope = torch.autograd.grad([energy], [coord], create_graph=graph)[0]  # here
        assert slope is not None
        return -slope


def test_methods_and_autograd_grad(findings, translate, sb):
    shapes = "--input-shapes=coord=[1,natoms,3]:f64,graph="
    assert findings(Potential(), "--method=force", shapes + "True") == []
    found = findings(Potential(), "--method=force", shapes + "False")
    names = ["fit.0.bias", "fit.0.weight", "fit.2.weight"]
    assert summary(found) == [("bug", "dead-param", models.marked_line(Potential), names)]

    done = translate("model.pt", "--method=force", shapes + "True", "-o", "step.mlir")
    assert done.returncode == 0, done.stderr
    text = Path("step.mlir").read_text()
    assert 'create_graph -> tensor<1x?x3xf64, #sb.symbols<"natoms">>' in text
    assert sb("check", "step.mlir").status == 0
    assert "one of: force, forward" in sb("check", "model.pt", "--method=virial").err


class Shapes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(8, 4, 4, stride=2, padding=1)
        self.table, self.gru = nn.Embedding(9, 8), nn.GRU(8, 5, bidirectional=True)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x, ids):
        h = self.conv(x)
        tokens = self.table(ids)
        pooled = F.max_pool2d(h, 3, 2, ceil_mode=True)
        first, second = tokens.chunk(2, dim=-1)
        return (
            self.up(h),
            F.adaptive_avg_pool2d(pooled, 1).flatten(1),
            F.pad(pooled, [1, 2]).permute(0, 2, 3, 1)[:, 1:, ::2],
            torch.einsum("bij,bkj->bik", first, second).topk(2)[1],
            self.gru(tokens)[0].unsqueeze(-2).expand(-1, -1, 3, -1).sum([0, 2], keepdim=True),
            torch.stack([first, second], 1).repeat(2, 1, 1, 1) @ second[0].t(),
            torch.cat([tokens, self.encoder(tokens)], 1).mean(-1) > 0,
            tokens[torch.arange(ids.size(0)), ids[:, 0]].double(),
        )


def test_inferred_types_are_those_of_a_run(findings, translate):
    model = Shapes()
    (found,) = findings(model, "--input-shapes=[2,3,11,14]:f32;[2,7]:i64")
    assert found["level"] == "check" and "only outputs that are integers" in found["label"]
    text = translate("model.pt", "--input-shapes=[2,3,11,14]:f32;[2,7]:i64").stdout
    inferred = re.findall(r"tensor<([^>]*)>", re.search(r"sb\.output.*", text)[0])
    dtypes = {torch.float32: "f32", torch.float64: "f64", torch.int64: "i64", torch.bool: "i1"}
    outputs = model(torch.randn(2, 3, 11, 14), torch.randint(7, (2, 7)))
    assert inferred == ["x".join([*map(str, t.shape), dtypes[t.dtype]]) for t in outputs]


def test_without_shapes_a_broadcast_is_not_seen(findings):
    assert findings(models.Broadcast()) == []
    (found,) = findings(models.Broadcast(), "--input-shapes", " x = [n, 4] , y = [n] ")
    assert found["message"] == "[n, 1] against [n] broadcasts to [n, n]"


def test_dot_data_loses_its_line_in_a_script_and_is_a_constant_in_a_trace(findings, sb):
    class Data(models.Detached):
        def forward(self, x, y):
            gate = self.gate(x)  # here
            return self.head(x * gate.data)

    (found,) = findings(Data())
    assert found["label"] == "`.data` cuts the gradient"
    assert found["location"]["line"] == models.marked_line(Data)

    models.trace(Data(), models.inputs(), check_trace=False).save("model.pt")
    (found,) = json.loads(sb("check", "--json", "-", "model.pt").out)["findings"]
    assert (found["kind"], found["label"]) == ("dead-param", "never used by this module")


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ("z=[2]", "no argument `z`, only (x, frozen)"),
        ("x=[2,4", "not closed"),
        ("x=[2,-4]", "`-4` is no size"),
        ("x=[2,4]:float99", "no dtype"),
        ("x=[2],x=[3]", "twice"),
        ("x=(2,4)", "a shape in brackets"),
        ("frozen=[2]", "not a tensor"),
    ],
)
def test_bad_input_shapes(sb, shapes, complaint):
    models.script(Untaken()).save("model.pt")
    result = sb("check", f"--input-shapes={shapes}", "model.pt")
    assert result.status == 3 and complaint in result.err


def test_files_that_are_no_archive(sb):
    models.script(Untaken()).save("model.pt")
    whole = Path("model.pt").read_bytes()
    torch.save(Untaken().state_dict(), "weights.pth")
    torch.save(Untaken().state_dict(), "old.pth", _use_new_zipfile_serialization=False)
    Path("cut.pt").write_bytes(whole[: len(whole) // 2])
    Path("torn.pt").write_bytes(whole[:40] + bytes(1500) + whole[1540:])
    Path("text.pt").write_text("hello")
    for name, complaint in {
        "weights.pth": "a state_dict",
        "old.pth": "a state_dict",
        "cut.pt": "damaged",
        "torn.pt": "damaged",
        "text.pt": "not a TorchScript archive",
        "absent.pt": "No such file",
    }.items():
        result = sb("check", name)
        assert result.status == 3 and f"{name}: " in result.err and complaint in result.err


def test_a_missing_custom_op_matters_only_if_every_call_needs_it(translate):
    library = torch.library.Library("sbopt_test", "DEF")
    library.define("halves(Tensor x) -> Tensor[]")

    class Custom(nn.Module):
        def forward(self, x, fused: bool):
            if fused:
                x, _ = torch.ops.sbopt_test.halves(x)
            return x.sin()

    models.script(Custom()).save("model.pt")
    assert '"sbopt_test::halves"' in translate("model.pt").stdout
    failed = translate("model.pt", "--input-shapes=fused=True")
    assert failed.returncode == 1
    assert "sbopt_test::halves" in failed.stderr and "--load-library" in failed.stderr
    assert "cannot load" in translate("model.pt", "--load-library=absent.so").stderr


def test_another_pytorch_or_none(translate, tool):
    models.script(Untaken()).save("model.pt")
    Path("torch").mkdir()
    assert "no PyTorch in torch" in translate("model.pt", SB_TORCH_DIR="torch").stderr
    Path("torch/version.py").write_text("\n__version__ = '1.2.3+cpu'\n")
    assert "holds 1.2.3; install sbopt again" in translate("model.pt", SB_TORCH_DIR="torch").stderr
    alone = shutil.copy(tool("sb-translate"), "./sb-translate")
    assert "built without LibTorch" in translate("model.pt", command=alone).stderr
