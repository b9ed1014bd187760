"""`sbopt.import_graph` on each kind of graph, and `.pt2` files."""

from pathlib import Path

import faulty_models as models
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._functorch.aot_autograd import aot_module, make_boxed_func
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx

import sbopt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def kinds(graph, *inputs, **options):
    report = sbopt.import_graph(graph, *inputs, **options).check()
    assert not report.errors
    return [(finding.level, finding.kind) for finding in report.findings]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.ReLU(inplace=True))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.gru = nn.GRU(8, 6, batch_first=True)
        self.scale = nn.Parameter(torch.ones(3))

    def forward(self, x):
        h = self.conv(x).transpose(1, 2)
        h, _ = self.attention(h, h, h)
        left, right = self.gru(h)[0][:, -1].chunk(2, dim=-1)
        return (1 - left).view(x.size(0), -1) * F.normalize(right) * self.scale


def test_python_level_graphs_become_aten_and_change_nothing():
    model = Layers()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    graph, x = torch.fx.symbolic_trace(model), torch.randn(4, 3, 12)
    random = torch.get_rng_state()
    imported = sbopt.import_graph(graph, [x])
    report = imported.check().to_dict()
    assert (report["findings"], report["unknown_ops"]) == ([], {})
    assert report["checked_parameters"] == len(list(model.parameters()))
    assert 'sb.op "gru.input"' in str(imported) and "-> tensor<4x3xf32>" in str(imported)
    assert torch.equal(random, torch.get_rng_state())
    assert all(torch.equal(before[name], tensor) for name, tensor in model.state_dict().items())


def test_without_shapes_calls_are_matched_by_name():
    assert kinds(torch.fx.symbolic_trace(Layers())) == []
    assert kinds(torch.fx.symbolic_trace(models.Healthy())) == []
    assert kinds(torch.fx.symbolic_trace(models.Tied())) == []
    assert kinds(torch.fx.symbolic_trace(models.Detached())) == [("bug", "dead-param")]
    double = torch.fx.symbolic_trace(models.DoubleActivation())
    assert kinds(double) == [("bug", "double-activation")]
    assert kinds(torch.fx.symbolic_trace(models.Broadcast())) == []
    assert kinds(torch.fx.symbolic_trace(models.Unused())) == []


def test_make_fx_by_default_keeps_no_lines():
    graph = make_fx(models.Detached(), decomposition_table={})(*models.inputs())
    (finding,) = sbopt.import_graph(graph).check().findings
    assert (finding.kind, finding.location.line) == ("dead-param", 0)


def test_make_fx_with_no_table_keeps_no_detach():
    graph = make_fx(models.Detached())(*models.inputs())
    kept = any("detach" in node.name for node in graph.graph.nodes)
    assert kinds(graph) == ([("bug", "dead-param")] if kept else [])


def test_aot_autograd_forward_and_backward():
    found = []

    def compiler(graph, inputs):
        found.append(kinds(graph))
        return make_boxed_func(graph)

    aot_module(models.Healthy(), compiler)(*models.inputs()).backward()
    assert found == [[], []]
    aot_module(models.DoubleActivation(), compiler)(*models.inputs())
    assert found[2] == [("bug", "double-activation")]
    aot_module(models.Detached(), compiler)(*models.inputs())
    assert found[3] == []


def test_a_custom_backward_is_not_in_the_graph():
    class Through(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, gradient: gradient)

    class Rounding(models.Broadcast):
        def forward(self, x, y):
            return Through.apply(self.head(x))

    for graph in (make_fx(Rounding())(*models.inputs()), export(Rounding(), models.inputs())):
        assert set(kinds(graph)) == {("bug", "zero-grad")}


def test_a_dynamo_graph_names_its_parameters():
    reports = []

    def backend(graph, inputs):
        reports.append(sbopt.import_graph(graph).check())
        return graph

    torch.compile(models.Detached(), backend=backend, dynamic=True)(*models.inputs())
    assert reports[0].bugs[0].parameters == ["gate.bias", "gate.weight"]


def test_symbols_are_kept_or_specialised(monkeypatch):
    batch = {0: Dim("batch")}
    program = export(models.Broadcast(), models.inputs(), dynamic_shapes=(batch, batch))
    symbol = next(iter(program.range_constraints))
    (finding,) = sbopt.import_graph(program).check().findings
    assert finding.message.startswith(f"[{symbol}, 1] against [{symbol}]")
    (finding,) = sbopt.import_graph(program, dynamic_shapes=False).check().findings
    assert finding.message.startswith("[5, 1] against [5]")
    monkeypatch.setenv("SB_DYNAMIC_SHAPES", "false")
    assert "symbols" not in str(sbopt.import_graph(program))
    assert "symbols" in str(sbopt.import_graph(program, dynamic_shapes=True))


def test_cond_becomes_a_region():
    class Branching(models.Detached):
        def forward(self, x, y):
            gate = self.gate(x)
            return self.head(torch.cond(y.sum() > 0, lambda g: g.detach() * 2, torch.tanh, [gate]))

    (finding,) = sbopt.import_graph(export(Branching(), models.inputs())).check().findings
    assert (finding.level, finding.kind) == ("check", "dead-param")
    assert "on one branch" in finding.message


def test_a_layer_behind_a_setting_is_no_bug():
    class Auxiliary(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.extra = nn.Linear(4, 1), nn.Linear(4, 1)

        def forward(self, x, y):
            return self.head(x) + self.extra(x) if self.training else self.head(x)

    assert kinds(export(Auxiliary().eval(), models.inputs())) == [("check", "dead-param")]


def test_a_saved_graph_says_the_same(sb):
    imported = sbopt.import_graph(export(models.Detached(), models.inputs()))
    for name in ("graph.mlir", "graph.mlirbc"):
        imported.save(name)
        assert sb("check", name).out.rstrip() == str(imported.check())


def test_bad_input(sb):
    with pytest.raises(TypeError, match="trace it first"):
        sbopt.import_graph(models.Healthy())
    torch.export.save(export(models.Healthy(), models.inputs()), "model.pt2")
    Path("cut.pt2").write_bytes(Path("model.pt2").read_bytes()[:900])
    result = sb("check", "cut.pt2")
    assert result.status == 3 and "damaged" in result.err and "Traceback" not in result.err
    assert "No such file" in sb("check", "absent.pt2").err
    assert sb("capture", "-o", "model.pt2", "cut.pt2").status == 64
    assert sb("check", "--dynamic-shapes=maybe", "model.pt2").status == 64
