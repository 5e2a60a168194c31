"""The baselines do the same work as onstream, and the benchmarks run. No speed is asserted."""

import re

import pytest
import torch
from fastapi.testclient import TestClient

import support
from onstream_bench import plain_api, step
from onstream_bench.commands import started
from onstream_bench.plain_sdp import PlainSDP


def test_the_plain_loop_makes_the_update_that_sdp_does():
    ours = support.learner(support.records(3), method="sdp", mu=20, fixed_lambda=0.5).method
    ours.student.optimizer.param_groups[0]["eps"] = 1.0  # Adam would magnify rounding errors.
    plain = PlainSDP(ours.settings, 3)
    plain.optimizer.param_groups[0]["eps"] = 1.0
    plain.network.load_state_dict(ours.student.network.with_rows([0, 1, 2]).state_dict())
    for weight in ours.teacher.network.parameters():
        weight.mul_(0.9)
    plain.teacher.load_state_dict(ours.teacher.network.state_dict())
    for average in plain.fast, plain.slow:
        average.load_state_dict(plain.network.backbone.state_dict())
    for name, weight in plain.fast.named_parameters():
        ours.teacher.state()["fast"][name].copy_(weight.mul_(1.1))
    before = plain.network.backbone[0].weight.clone()

    batch = ours.draw()
    images, targets = ours.augment(batch)
    plain.batch = lambda: (images, targets[:, :3])
    ours.step(batch)
    plain.step(0.5)
    plain.average()
    pairs = (
        (ours.student.network.backbone, plain.network.backbone),
        (ours.teacher.network, plain.teacher),
    )
    for one, other in pairs:
        moved = one[0].weight - before, other[0].weight - before
        assert moved[0].abs().max() > 1e-6
        torch.testing.assert_close(*moved, atol=1e-7, rtol=1e-2)


def test_the_plain_route_answers_as_ours_does(api, model):
    api.announce(1, model)
    ours, plain = (
        client.post("/predict", content=support.png("green")).json()
        for client in (api, TestClient(plain_api.create_app(model)))
    )
    assert plain == {"label": "green", "confidence": pytest.approx(ours["confidence"], abs=1e-4)}


def test_a_setting_with_no_value_is_not_passed_on(tmp_path):
    (tmp_path / "show.py").write_text("import os; print(*sorted(os.environ))")
    with started(tmp_path, "show", kafka_username=None, port=0) as command:
        command.finish()
        assert re.findall(r"ONSTREAM_\w+", command.log.read_text()) == ["ONSTREAM_PORT"]


@pytest.mark.slow
@pytest.mark.processes
def test_bench_prints_a_figure_beside_its_baseline_with_the_hardware(start):
    bench = start("bench", "freshness", "--effort=0.01")
    assert bench.finish() == 0
    assert re.search(r"/learn to served.* s( +[\d.]+){3} +one at a time", bench.output)
    assert f"torch {torch.__version__}" in bench.output


@pytest.mark.slow
def test_the_step_benchmark_times_the_default_method(monkeypatch):
    figure = step.compare("Step", 1, method="ucl-sdp", **support.TINY)
    assert min(figure.ours, figure.baseline) > 0
    assert len(re.findall(r"\w \d+%", figure.note)) == step.COSTLIEST
    monkeypatch.setattr(step, "COSTLIEST", 1000)  # Which few cost most depends on the load.
    assert "convolution" in step.compare("Step", 1, method="ucl-sdp", **support.TINY).note
