"""`torch.compile(model, backend="sb")`, and `sb check` on scripts that compile."""

import warnings

import faulty_models as models
import pytest
import torch
from torch import nn

import sbopt


@pytest.fixture(autouse=True)
def fresh_and_strict():
    torch.compiler.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("error", sbopt.FindingsWarning)
        warnings.filterwarnings("error", "sbopt could not")
        yield


def compiled(model, dynamic=None, **options):
    options = {"backend": "eager", **options}
    return torch.compile(model, backend="sb", dynamic=dynamic, options=options)


def train(model, run):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    run(*models.inputs()).backward()
    optimizer.step()


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_are_the_inner_backends(dynamic):
    outcomes, graphs = [], []

    def inner(graph, inputs):
        graphs.append(graph)
        return graph

    for wrap in (lambda model: model, lambda model: compiled(model, dynamic, backend=inner)):
        torch.manual_seed(0)
        model = models.Healthy()
        run = wrap(model)
        loss = run(*models.inputs()) + run(*models.inputs(7 if dynamic else 5))
        outcomes.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert all(map(torch.equal, *outcomes))
    # The check added no guard that would force a second compilation.
    assert len(graphs) == 1


def test_inductor_is_the_default(monkeypatch):
    calls = []

    def compile_fx(graph, inputs, **settings):
        calls.append(settings["config_patches"])
        return graph

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    options = {"fail_on": "bug", "epilogue_fusion": False}
    torch.compile(models.Healthy(), backend="sb", options=options)(*models.inputs())
    assert calls == [{"epilogue_fusion": False}]


def test_it_raises_on_request():
    with pytest.raises(Exception, match=r"bug\[dead-param\]") as caught:
        compiled(models.Detached(), fail_on="bug")(*models.inputs())
    assert isinstance(caught.value.inner_exception, sbopt.FindingsError)
    with pytest.raises(Exception, match="fail_on must be"):
        compiled(models.Healthy(), fail_on="always")(*models.inputs())


class Split(nn.Module):
    def __init__(self, uses_gate):
        super().__init__()
        self.gate, self.head, self.uses_gate = nn.Linear(4, 4), nn.Linear(4, 1), uses_gate

    def forward(self, x, y):
        h = x * self.gate(x).detach()
        torch._dynamo.graph_break()
        return self.head(self.gate(h) if self.uses_gate else h).square().mean()


def test_a_parameter_that_another_graph_trains_is_not_dead():
    model = Split(uses_gate=True)
    train(model, compiled(model))


def test_a_partial_graph_is_judged_at_the_step():
    model = Split(uses_gate=False)
    compiled(model)(*models.inputs())
    with pytest.warns(sbopt.FindingsWarning, match="gate.bias, gate.weight"):
        train(model, compiled(model))


def test_a_function_may_leave_parameters_to_other_code():
    model = models.Detached()
    run = compiled(lambda x, y: model(x, y))
    train(model, lambda x, y: run(x, y) + model.gate(x).sum())


def test_evaluation_is_not_training():
    with torch.no_grad():
        compiled(models.Detached())(*models.inputs())


def test_sb_check_names_the_original_modules(check):
    result = check("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gate = torch.compile(nn.Linear(4, 4))
                self.head = nn.Linear(4, 1)

            def forward(self, x):
                return self.head(self.gate(x).detach())  # here

        model = torch.compile(Net(), fullgraph=True)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(5, 4)).square().mean().backward()
            optimizer.step()
    """)
    assert result.report["findings"][0]["parameters"] == ["gate.bias", "gate.weight"]
