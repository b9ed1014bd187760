"""Sizes that vary between recorded steps."""

import subprocess
from pathlib import Path

RAGGED = """
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batches = [(torch.randn(n, 3), torch.randn(n)) for n in (5, 7, 6)]
    for x, y in batches:
        optimizer.zero_grad()
        error = model(x).view(len(x)) - y
        (error.square().sum() / len(x)).backward()
        optimizer.step()
"""


def test_varying_sizes_get_one_symbol(sb, script, tool):
    assert sb("capture", "-o", "step.mlir", script(RAGGED)).status == 0
    assert 'tensor<?x3xf32, #sb.symbols<"s0" = 7>>' in Path("step.mlir").read_text()
    command = [tool("sb-opt"), "--print-symbols", "step.mlir", "-o", "/dev/null"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert [line.rpartition("/")[2] for line in lines] == [
        "s0: 5 7 6",
        'train.py:11: view takes ["s0"] as the constant `size`',
        'train.py:12: div takes "s0" as the constant `other`',
    ]


def test_the_option_and_the_variable_specialise(sb, script, monkeypatch):
    assert "symbols" not in sb("capture", "-o", "-", "--dynamic-shapes=false", script(RAGGED)).out
    monkeypatch.setenv("SB_DYNAMIC_SHAPES", "false")
    assert "tensor<7x3xf32>" in sb("capture", "-o", "-", "train.py").out
    assert "symbols" in sb("capture", "-o", "-", "--dynamic-shapes=true", "train.py").out
    monkeypatch.setenv("SB_DYNAMIC_SHAPES", "perhaps")
    result = sb("check", "train.py")
    assert result.status == 64 and "SB_DYNAMIC_SHAPES" in result.err


def test_a_broadcast_is_found_at_every_size(check):
    check(RAGGED.replace(".view(len(x)) - y", " - y  # here"))


def test_sizes_that_are_equal_in_one_step_are_not_one_axis(check):
    check("""
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for n in (5, 8, 6):
            optimizer.zero_grad()
            (model(torch.randn(n, 3)) - torch.linspace(0, 1, 8)).abs().mean().backward()
            optimizer.step()
    """)
