"""Every frontend finds the same fault at the same line, but for the table in docs/frontends.md."""

import json
import warnings
from pathlib import Path

import faulty_models as models
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import sbopt

pytestmark = pytest.mark.filterwarnings("ignore")

GATE, SPARE = ["gate.bias", "gate.weight"], ["spare.bias", "spare.weight"]
FAULTS = {
    models.Healthy: None,
    models.Tied: None,
    models.Detached: ("dead-param", GATE),
    models.Unused: ("dead-param", SPARE),
    models.Broadcast: ("broadcast", []),
    models.BroadcastInLoss: ("broadcast", []),
    models.DoubleActivation: ("double-activation", []),
    models.NoGrad: ("dead-param", GATE),
}


def recorder(model, sb):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with sbopt.check(steps=1) as report:
        model(*models.inputs()).backward()
        optimizer.step()
    return report.to_dict()


def fx(model, sb):
    graph = make_fx(model, decomposition_table={}, record_stack_traces=True)(*models.inputs())
    return sbopt.import_graph(graph).check().to_dict()


def fx_with_model(model, sb):
    graph = make_fx(model, decomposition_table={}, record_stack_traces=True)(*models.inputs())
    return sbopt.import_graph(graph, model=model).check().to_dict()


def symbolic(model, sb):
    tracer = torch.fx.Tracer()
    tracer.record_stack_traces = True
    graph = torch.fx.GraphModule(model, tracer.trace(model))
    return sbopt.import_graph(graph, models.inputs(), model=model).check().to_dict()


def export(model, sb):
    return sbopt.import_graph(torch.export.export(model, models.inputs())).check().to_dict()


def check_file(sb, *words):
    result = sb("check", "--json", "report.json", *words)
    assert result.status in (0, 1, 2), result.err
    return json.loads(Path("report.json").read_text())


def pt2(model, sb):
    torch.export.save(torch.export.export(model, models.inputs()), "model.pt2")
    return check_file(sb, "model.pt2")


def scripted(model, sb):
    models.script(model).save("model.pt")
    return check_file(sb, "--input-shapes", "x=[n,4]:f32,y=[n]:f32", "model.pt")


def traced(model, sb):
    models.trace(model, models.inputs(), check_trace=False).save("model.pt")
    return check_file(sb, "model.pt")


def compiled(model, sb):
    torch.compiler.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.compile(model, backend="sb", options={"backend": "eager"})(*models.inputs())
    assert not [w for w in caught if "sbopt could not" in str(w.message)]
    reports = [w.message.report for w in caught if w.category is sbopt.FindingsWarning]
    return reports[0].to_dict() if reports else {"findings": []}


FRONTENDS = [recorder, scripted, traced, fx, fx_with_model, symbolic, export, pt2, compiled]
# The faults that a frontend does not keep, and those that it keeps without their line.
UNSEEN = {
    (traced, models.NoGrad),
    (fx, models.Unused),
    (fx, models.NoGrad),
    (fx_with_model, models.NoGrad),
    (symbolic, models.NoGrad),
}
ELSEWHERE = {(scripted, models.Unused), (traced, models.Unused)}


@pytest.mark.parametrize("cls", FAULTS, ids=lambda cls: cls.__name__)
@pytest.mark.parametrize("frontend", FRONTENDS, ids=lambda frontend: frontend.__name__)
def test_frontends_agree(frontend, cls, sb):
    torch.manual_seed(0)
    report = frontend(cls(), sb)
    assert not report.get("unknown_ops") and not report.get("errors")
    found = [(f["level"], f["kind"], f["parameters"]) for f in report["findings"]]
    if FAULTS[cls] is None or (frontend, cls) in UNSEEN:
        assert found == []
        return
    assert found == [("bug", *FAULTS[cls])]
    place = report["findings"][0]["location"]
    assert place["file"] == models.__file__
    assert (place["line"] == models.marked_line(cls)) != ((frontend, cls) in ELSEWHERE)
