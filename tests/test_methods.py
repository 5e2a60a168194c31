"""What every method must do."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import support
from onstream_core import archive
from onstream_core.networks import Classifier
from onstream_core.records import Split
from onstream_learner.methods import METHODS

every_method = pytest.mark.parametrize("method", METHODS)
EVERYTHING = {"cutmix": 0.5, "randaugment": 2, "lambda_scales_rate": True}


def through_a_file(learner, path, **values):
    held_out = learner.scoreboard.held_out.state()
    archive.save(path, "test", {"state": learner.state(), "held_out": held_out})
    return support.learner(**values).restore(**archive.load(path, "test"))


@every_method
def test_the_seed_decides_the_weights(method):
    def weights(seed):
        torch.manual_seed(np.random.default_rng().integers(1 << 30))
        return support.weights(support.learner(support.records(24), method=method, seed=seed))

    assert weights(1) == weights(1) != weights(2)


@every_method
def test_a_late_class_is_learned_and_the_old_ones_are_kept(method, device):
    stream = [support.record(colour, n) for colour in support.COLOURS for n in range(40)]
    values = {"method": method, "device": device, "updates_per_sample": 0.5, "holdout": 0}
    model = support.learner(stream, **values).model()
    unseen = np.stack([support.pixels(colour, 1000) for colour in support.COLOURS])
    assert [model.classes[n] for n in model.predict(unseen).argmax(1)] == [*support.COLOURS]


@every_method
def test_seventy_classes_resumed_midway_end_as_an_unbroken_run(method, tmp_path):
    stream = [support.record("red", n, label=f"class {n // 3}") for n in range(210)]
    values = {"method": method, **EVERYTHING}
    unbroken, resumed = support.learner(stream, **values), support.learner(**values)
    for n, record in enumerate(stream):
        if n in (0, 2, 101):
            resumed = through_a_file(resumed, tmp_path / "saved", **values)
        resumed.apply(record)
    assert support.weights(resumed) == support.weights(unbroken)
    assert resumed.method.flops == unbroken.method.flops
    probabilities = resumed.model().predict(support.pixels("red")[None])
    assert probabilities.shape == (1, 70)
    assert probabilities.sum() == pytest.approx(1)


@every_method
def test_evaluating_changes_nothing(method):
    stream = support.records(9, start=100, split=Split.TEST) + support.records(30)
    often, never = (
        support.learner(stream[start:], method=method, eval_every=1, holdout=0) for start in (0, 9)
    )
    assert (len(often.scoreboard.history.curve), len(never.scoreboard.history.curve)) == (30, 0)
    assert support.weights(often) == support.weights(never)


@every_method
def test_the_flops_reported_are_those_that_torch_counts(method):
    learner = support.learner(method=method, holdout=0)
    with FlopCounterMode(display=False) as counter:
        for record in support.records(8):
            learner.apply(record)
    assert learner.method.flops == pytest.approx(counter.get_total_flops(), rel=0.01)


class HostReads(TorchDispatchMode):
    """Records the operations whose result the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        masks = func is torch.ops.aten.index.Tensor and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        if masks or any(name in str(func) for name in ("scalar_dense", "nonzero", "unique")):
            self.seen.append(func)
        return func(*args, **(kwargs or {}))


@every_method
def test_an_update_never_reads_a_tensor_on_the_host(method, device):
    method = support.learner(support.records(20), method=method, device=device, **EVERYTHING).method
    with HostReads() as reads:
        method.observe(support.pixels("red"), 0)
        method.update()
        assert not reads.seen
        method.student.rate.item()
        assert reads.seen


@every_method
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_an_update_whose_loss_is_nan_is_dropped_and_counted(method, optimizer, device):
    values = {"method": method, "optimizer": optimizer, "device": device}
    method = support.learner(support.records(20), **values).method
    student, batch = method.student, method.draw()

    def trainable():
        state = student.state()
        floats = {k: v for k, v in state["network"].items() if v.is_floating_point()}
        return archive.digest(floats | state["optimizer"].get("head.weight", {}))

    before = trainable()
    method.step(batch._replace(pixels=batch.pixels * torch.nan))
    assert (trainable(), student.dropped) == (before, 1)
    method.step(batch)
    assert (trainable() != before, student.dropped) == (True, 1)
    assert method.model(("a", "b", "c")).is_finite()


def test_a_class_that_has_left_memory_is_still_trained_against():
    method = support.learner(support.records(9), memory=1).method
    assert sorted(method.draw().offsets[:3].exp().tolist()) == pytest.approx([0.5, 0.5, 1])


def test_growing_the_head_keeps_its_weights_and_optimiser_state():
    student = support.learner(support.records(20)).method.student
    weight, served = student.network.head.weight, student.served.head.weight
    moments = dict(student.optimizer.state[weight])
    assert moments["exp_avg"][:3].any()
    assert not moments["exp_avg"][3:].any()  # spare rows are masked
    for _ in range(14):
        student.add_class()
    grown = student.network.head.weight
    assert len(grown) == 32
    assert torch.equal(grown[:16], weight)
    assert torch.equal(student.served.head.weight[:16], served)
    assert torch.equal(student.optimizer.state[grown]["exp_avg"][:16], moments["exp_avg"])
    assert student.optimizer.state[grown]["step"] == moments["step"]
    assert any(weight is grown for weight in student.optimizer.param_groups[0]["params"])


def test_the_served_weights_are_a_moving_average_buffers_included():
    method = support.learner(support.records(30), average_over=2, updates_per_sample=1).method
    before = {name: value.clone() for name, value in method.student.served.state_dict().items()}
    method.update()
    for name in "backbone.0.weight", "backbone.1.running_mean", "head.weight":
        expected = (before[name] + method.student.network.state_dict()[name]) / 2
        torch.testing.assert_close(method.student.served.state_dict()[name], expected)


def test_resnet18_has_the_usual_size_for_cifar():
    assert sum(weight.numel() for weight in Classifier("resnet18", 10).parameters()) == 11_173_962


def test_preset_gpu_trains(device):
    learner = support.learner(support.records(3), preset="gpu", device=device, image_size=16)
    assert (learner.settings.backbone, learner.updates) == ("resnet18", 3)
    assert np.isfinite(learner.model().predict(support.pixels("red", side=16)[None])).all()
