"""Every fault in test/corpus is found at a marked line, and no correct script raises an alarm."""

import json
import re
import subprocess
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[1] / "corpus"
MARK = re.compile(r"\s*# expect: ([\w|-]+)$")
DIAGNOSTIC = re.compile(r"train\.py:(\d+):\d+: (?:error|warning): \[([\w-]+)\]")


@pytest.mark.parametrize(
    "path", sorted(CORPUS.glob("*/*.py")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_script(path, sb, tool):
    lines = path.read_text().splitlines()
    marks = [(MARK.search(line), number) for number, line in enumerate(lines, start=1)]
    expected = {(kind, number) for mark, number in marks if mark for kind in mark[1].split("|")}
    Path("train.py").write_text("".join(MARK.sub("", line) + "\n" for line in lines))

    captured = sb("capture", "-o", "step.mlir", "train.py")
    assert captured.status == 0, captured.err
    checked = sb("check", "--json", "report.json", "step.mlir")
    findings = json.loads(Path("report.json").read_text())["findings"]
    found = {(finding["kind"], finding["location"]["line"]) for finding in findings}
    assert found <= expected, checked.out
    for kinds in {mark[1] for mark, _ in marks if mark}:
        assert any(kind in kinds.split("|") for kind, _ in found), f"missed {kinds}"

    # The analysis is static: without the run's evidence it says the same.
    command = [tool("sb-opt"), "--strip-observations", "--sb-check", "step.mlir", "-o", "/dev/null"]
    stripped = subprocess.run(command, capture_output=True, text=True, check=False)
    if "normalized" not in Path("step.mlir").read_text():
        # How large plain SGD's updates are depends on the gradients, which are evidence.
        found = {place for place in found if place[0] != "update-underflow"}
    assert {(kind, int(line)) for line, kind in DIAGNOSTIC.findall(stripped.stderr)} == found
