"""The network in training: its precision, its growing head and its served average."""

from threading import Thread

import pytest
import torch

import support
from onstream_core.networks.classifier import Classifier
from onstream_learner.methods import METHODS
from onstream_learner.training.student import seeded


@pytest.mark.parametrize("method", [name for name in METHODS if name != "frozen"])
def test_bfloat16_gives_nearly_the_losses_of_float32(method, device):
    values = {"method": method, "device": device, "optimizer": "sgd", "copy_every": 1}
    plain, mixed = (
        support.learner(support.records(9), precision=precision, **values)
        for precision in ("float32", "bfloat16")
    )
    losses = mixed.method.stats().losses
    assert losses == pytest.approx(plain.method.stats().losses, rel=0.1, abs=0.01)
    assert support.weights(mixed) != support.weights(plain)
    assert mixed.model().network.head.weight.dtype == torch.float32


def test_growing_the_head_keeps_its_weights_and_optimiser_state():
    student = support.learner(support.records(20), optimizer="adam").method.student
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


@pytest.mark.parametrize("method", ["ucl-sdp", "er"])
def test_only_the_top_share_of_the_backbone_is_trained_and_counted(method):
    start, part, whole = (
        support.learner(support.records(count), method=method, trained_share=share).method
        for count, share in ((0, 0.7), (12, 0.7), (12, 1))
    )
    before, after = (m.student.network.backbone.parameters() for m in (start, part))
    moved = [not torch.equal(old, new) for old, new in zip(before, after, strict=True)]
    assert moved == [False] * 7 + [True] * 5  # from the third convolution's BatchNorm up
    assert part.flops < 0.8 * whole.flops


def test_the_backbone_learns_at_its_share_of_the_rate():
    def steps(share):
        values = {"method": "er", "optimizer": "sgd", "learning_rate": 1, "backbone_rate": share}
        learner = support.learner(support.records(3), **values)
        network = learner.method.student.network
        weights = network.backbone[0].weight, network.head.weight
        before = [weight.clone() for weight in weights]
        learner.method.update()
        return [(weight - old).norm().item() for weight, old in zip(weights, before, strict=True)]

    backbone, head = steps(1)
    assert steps(0.1) == pytest.approx([backbone / 10, head], rel=1e-3)


def test_a_seed_gives_the_same_weights_while_another_thread_builds_a_network():
    other = Thread(target=Classifier.untrained, args=("convnet", 1))

    def build_after_the_other():
        other.start()
        other.join(0.2)
        return torch.nn.Linear(2, 2)

    disturbed = seeded(1, build_after_the_other)
    other.join()
    assert torch.equal(disturbed.weight, seeded(1, lambda: torch.nn.Linear(2, 2)).weight)
