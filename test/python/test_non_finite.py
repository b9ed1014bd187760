"""Which NaNs and infinities are findings, and which line gets the blame."""

import json
import textwrap
from pathlib import Path

import pytest

TRAINING = """
inf, nan = float("inf"), float("nan")
class Bad(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient * nan)
class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Identity()
        self.register_buffer("mask", torch.full((4, 4), -inf).triu(1))
    def forward(self, h):
{middle}
        return h
model = nn.Sequential(nn.Linear(4, 4), Middle(), nn.LayerNorm(4), nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scaler = torch.amp.GradScaler("cpu", init_scale={scale}, enabled={scale} > 0)
for step in range(4):
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.float16, enabled=scaler.is_enabled()):
        loss = model(torch.randn(4, 4)).float().square().mean()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
"""

BLAMED = {
    "a constant": "h = h * nan  # here",
    "an infinite constant": "h = h + inf  # here",
    "an assignment": "h = h.clone()\nh[0, 0] = nan  # here",
    "in place, through a view": "h = h.clone()\nh[0].mul_(1e38).mul_(1e38)  # here\nh = h + 1",
    "overflow": "h = (h.abs() + 100).exp()  # here\nh = h.t().contiguous() - 1",
    "a -inf that was computed": "h = h.relu().log()  # here\nh = h * 0",
    "a row with all masked": "h = h.masked_fill(h > -inf, -inf)\nh = h.softmax(1)  # here",
    "beside a mask": "m = h + self.mask\nh = (-h.abs()).sqrt()  # here\nh = (m + h).softmax(1)",
    "data": "import numpy\nh = h + torch.from_numpy(numpy.full(4, nan, 'f'))  # here",
    "a later step": "h = h / (step - 2)  # here",
    "the other arm of where": "r = h.sqrt()  # here\nh = torch.where(h > 0, r, h)",
    "a custom Function": "h = h * 2\nh = Bad.apply(h)  # here\nh = h * 2",
    "a hook": "h = h * 2\nh.register_hook(lambda gradient: gradient * nan)  # here\nh = h * 2",
    "under checkpointing": "def f(x):\n    return (x * 0).sqrt()  # here\n"
    "from torch.utils.checkpoint import checkpoint\nh = h + checkpoint(f, h, use_reentrant=True)",
}
INNOCENT = {
    "a buffer": "h = self.inner(h + self.mask).softmax(1)",
    "masked_fill": "h = self.inner(h.masked_fill(self.mask < 0, -inf)).softmax(1)",
    "an assignment": "h = h.clone()\nh[:, 0] = -inf\nh = self.inner(h).softmax(1)",
    "the log of a mask": "h = self.inner(h + torch.ones(4, 4).tril().log()).softmax(1)",
    "a cast": "h = self.inner(h + (torch.ones(4, 4).triu(1) * -1e9).half()).softmax(1)",
    "the nearest neighbour": "h = h + h.masked_fill(torch.eye(4) > 0, inf).min(1).values",
    "uninitialized memory": "b = torch.empty(4, 4)\nb[:2] = h[:2]\nb[2:] = h[2:]\nh = b",
}


@pytest.fixture
def probe(sb, script):
    """Compares the blamed lines with those marked `# here`, and returns the findings."""

    def run(source, *options):
        name = script(source)
        result = sb("probe", "--out", "out", "--json", "-", *options, name)
        report = json.loads(result.out)
        assert not report["errors"], result.err
        findings = [finding for finding in report["findings"] if finding["level"] != "note"]
        lines = enumerate(Path(name).read_text().splitlines(), start=1)
        marked = [number for number, line in lines if line.endswith("# here")]
        assert [finding["location"]["line"] for finding in findings] == marked, result.err
        assert bool(result.status) == bool(marked)
        return report["findings"]

    return run


def training(middle, scale=0.0):
    return TRAINING.format(middle=textwrap.indent(middle, " " * 8), scale=scale)


@pytest.mark.parametrize("case", BLAMED)
def test_the_op_that_made_it_is_blamed(probe, case):
    assert probe(training(BLAMED[case]))[0]["level"] == "bug"


@pytest.mark.parametrize("level", ["module", "op"])
@pytest.mark.parametrize("case", INNOCENT)
def test_what_was_meant_is_no_finding(probe, case, level):
    assert not probe(training(INNOCENT[case]), "--level", level)


def test_a_nan_that_is_replaced_at_once_is_a_note_on_request(probe):
    source = training("h = h + (torch.zeros(4) / 0).nan_to_num()")
    assert not probe(source)
    assert [finding["level"] for finding in probe(source, "--level", "op")] == ["note"]


def test_a_nan_that_leaves_a_module_but_does_no_harm_is_a_check(probe):
    middle = "h = h + self.inner(torch.zeros(4) / 0).nan_to_num()  # here"
    assert probe(training(middle))[0]["level"] == "check"


@pytest.mark.parametrize(("level", "scale"), [("module", 2.0**30), ("op", 2.0**30), ("op", 3e38)])
def test_a_step_that_grad_scaler_skips_is_no_finding(probe, level, scale):
    assert not probe(training("pass", scale), "--level", level)
    lines = Path("out/rank_0/records.jsonl").read_text().splitlines()
    overflowed = {r["step"] for r in map(json.loads, lines) if r["nan_count"] + r["inf_count"]}
    assert overflowed == {1, 2, 3, 4}


@pytest.mark.parametrize("case", ["a constant", "a custom Function"])
def test_grad_scaler_excuses_only_what_its_scale_can_cause(probe, case):
    assert probe(training(BLAMED[case], scale=4.0))


def test_the_loss_and_the_optimizer_can_be_blamed(probe):
    start = "model = nn.Linear(2, 2).half()\nx = torch.zeros(2).half()\n"
    (finding,) = probe(start + "loss = (model(x) * 0).log().sum()  # here\nloss.backward()")
    assert finding["why"] == "it reaches the loss"
    step = "model(x).sum().backward()\ntorch.optim.Adam(model.parameters()).step()  # here"
    assert probe(start + step)[0]["parameters"] == ["weight"]
