"""SDP's mathematics, against the paper's equations and against autograd."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import support
from onstream_core.errors import SettingError
from onstream_learner.config.presets import PRESETS
from onstream_learner.methods import balancing
from onstream_learner.methods.settings import SDPSettings
from onstream_learner.resolving import resolve
from onstream_learner.training.teachers import Scheduled


def test_the_rates_of_equation_9():
    alpha, beta = SDPSettings(mu=10_000, c2=0.75).teacher_rates()
    assert (alpha, beta) == pytest.approx((6.8317e-4, 1.1715e-4), rel=1e-4)
    assert 1 / alpha + 1 / beta == pytest.approx(10_000)


@pytest.mark.parametrize(("mu", "c2"), [(100, 0.49), (100, 0.3), (100, 0.99), (100, 0.985)])
def test_rates_outside_their_range_are_refused(mu, c2):
    with pytest.raises(SettingError, match="c2"):
        SDPSettings(mu=mu, c2=c2).teacher_rates()


def test_the_teacher_weighs_the_past_by_equation_17():
    mu, c2 = 20, 0.75
    alpha, beta = SDPSettings(mu=mu, c2=c2).teacher_rates()
    student = nn.Linear(1, 1, bias=False).double().requires_grad_(False)
    student.weight.zero_()
    teacher = Scheduled(student, alpha, beta)
    ages, response = np.arange(1, 801), []
    for age in ages:  # The student's weight is 1 for one update only.
        student.weight.fill_(float(age == 1))
        teacher.update()
        response.append(teacher.network.weight.item())

    def geometric(rate):
        return rate * (1 - rate) ** (ages - 1)

    expected = (alpha * geometric(beta) - beta * geometric(alpha)) / (alpha - beta)
    assert response == pytest.approx(expected, abs=1e-12)
    assert ages @ response == pytest.approx(mu)
    assert (ages - mu) ** 2 @ response == pytest.approx(c2 * mu**2)


@pytest.mark.parametrize("rule", ["paper", "code"])
def test_eta_agrees_with_autograd(rule):
    torch.manual_seed(0)
    features, taught = torch.randn(6, 9, requires_grad=True), torch.randn(6, 9)
    head, targets = nn.Linear(9, 4), torch.rand(6, 4).softmax(1)
    logits = head(features) + torch.tensor([0.3, -1, 0, 2])
    (of_entropy,) = torch.autograd.grad(cross_entropy(logits, targets), features)
    (of_distillation,) = torch.autograd.grad((features - taught).square().sum(1).mean(), features)
    if rule == "paper":
        expected = of_entropy.norm() / of_distillation.norm()
    else:
        expected = (of_entropy.norm(dim=1) / of_distillation.norm(dim=1)).mean()
    eta = balancing.eta(logits, targets, head.weight, features - taught, rule)
    assert eta.item() == pytest.approx(expected.item(), rel=1e-5)
    assert not eta.requires_grad


@pytest.mark.parametrize(
    ("confidence", "rule", "expected"),
    [
        ([0.7], "paper", 1),
        ([0.7], "code", 1),
        ([1.0, 1.0], "paper", 0),
        ([0.1, 0.25, 0.7, 1.0], "paper", (1 + 1 + 0.4 + 0) / 4),
        ([0.1, 0.3, 0.6, 1.0], "code", 1 - 0.25 * 4 / 5),
        ([0.1, 0.1], "code", 1),
    ],
)
def test_lambda(confidence, rule, expected):
    assert balancing.lambda_(torch.tensor(confidence), rule).item() == pytest.approx(expected)


def test_confidence_is_the_mean_of_each_class_s_latest_arrivals():
    confidence = balancing.Confidence(window=2, device=torch.device("cpu"))
    confidence.add([0], torch.tensor([[1.0]]))
    confidence.add([0, 1, 0, 0], torch.tensor([[0.9, 0.1], [0.7, 0.3], [0.2, 0.8], [0.4, 0.6]]))
    assert confidence.means().tolist() == pytest.approx([0.3, 0.3])


def test_confidence_is_the_teacher_s_from_before_the_update():
    settings = {"holdout": 0, "confidence_window": 1, "confidence_every": 1}
    method = support.learner(support.records(40), **settings).method
    teacher = copy.deepcopy(method.teacher.network).eval()
    for mine, students in zip(teacher.buffers(), method.student.network.buffers(), strict=True):
        mine.copy_(students)
    image = support.pixels("green", 999)
    features = teacher(method.preprocessing(torch.from_numpy(image[None])))
    expected = method.student.network.head(features)[0, :3].softmax(0)[1].item()
    method.observe(image, 1)
    method.update()
    assert method.confidence.means()[1].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("rate", [0.25, 1, 2])
def test_a_quarter_of_each_class_is_scored_even_if_the_labels_rotate(rate):
    method = support.learner().method
    for n in range(400):
        method.updates = int(n * rate)
        method.observe(support.pixels("red", n), n % 4)
    method.update()
    assert method.confidence.state()["arrivals"] == pytest.approx([25] * 4, abs=6)


@pytest.mark.parametrize(("scaled", "taught"), [(False, 8), (True, 8), (False, 4)])
def test_a_step_descends_the_loss_of_equation_10(scaled, taught):
    settings = {"optimizer": "sgd", "learning_rate": 0.1, "mu": 20, "lambda_scales_rate": scaled}
    method = support.learner(support.records(60), teacher_share=taught / 8, **settings).method
    student, teacher = copy.deepcopy((method.student.network, method.teacher.network))
    batch, lambda_ = method.draw(), method.lambda_.item()
    assert 0 < lambda_ < 1

    images, _ = method.augment(batch)
    shares = torch.from_numpy(method.memory.expected_shares(8, 0.125, 3)).float()
    features = student.train().backbone(images)
    smoothed = 0.9 * torch.eye(3)[batch.labels] + 0.1 * shares
    entropy = cross_entropy(student.head(features)[:, :3] + shares.log(), smoothed)
    distillation = (features[-taught:] - teacher.train()(images[-taught:])).square().sum(1).mean()
    norms = [  # of the losses summed over the samples, at those that are distilled
        torch.autograd.grad(loss, features, retain_graph=True)[0][-taught:].norm()
        for loss in (8 * entropy, taught * distillation)
    ]
    eta = norms[0] / norms[1]
    (lambda_ * entropy + (1 - lambda_) * eta * distillation * taught / 8).backward()

    method.step(batch)
    rate = 0.1 * lambda_ if scaled else 0.1
    for before, after in zip(
        student.parameters(), method.student.network.parameters(), strict=True
    ):
        torch.testing.assert_close((before - after) / rate, before.grad, atol=1e-5, rtol=1e-3)


def test_the_head_can_be_left_untrained_as_in_the_released_code():
    learner = support.learner(train_head=False, method="sdp")
    network = learner.method.student.network
    head, stem = network.head.weight.clone(), network.backbone[0].weight.clone()
    for n in range(20):
        learner.apply(support.record("red", n, label=f"class {n}"))
    assert torch.equal(network.head.weight[:16], head)
    assert not torch.equal(network.backbone[0].weight, stem)


def stem(network):
    return next(network.parameters()).detach().clone()


def test_one_moving_average_has_the_mean_age_mu():
    method = support.learner(support.records(20), teacher="average", mu=20).method
    before = stem(method.teacher.network)
    method.update()
    expected = 0.95 * before + 0.05 * stem(method.student.network)
    torch.testing.assert_close(stem(method.teacher.network), expected)


def test_a_periodic_teacher_stands_still_between_copies():
    method = support.learner(
        support.records(12), teacher="periodic", copy_every=3, holdout=0
    ).method
    copied = stem(method.student.network)
    for _ in range(3):
        assert torch.equal(stem(method.teacher.network), copied)
        method.update()
    assert torch.equal(stem(method.teacher.network), stem(method.student.network))


@pytest.mark.parametrize(("teacher", "width"), [("logits", 3), ("features", 96)])
def test_stored_outputs_are_those_of_the_first_pass(teacher, width):
    values = {"method": "sdp", "teacher": teacher, "fixed_lambda": 0.5, "updates_per_sample": 0}
    method = support.learner(support.records(8), holdout=0, **values).method
    batch, network = method.draw(), copy.deepcopy(method.student.network).train()
    images, _ = method.augment(batch)
    first = (network if teacher == "logits" else network.backbone)(images)[:, :width]
    method.step(batch)
    assert method.losses["distillation"] == 0
    method.step(batch)
    assert method.losses["distillation"] > 0
    stored = method.teacher.state()["rows"][batch.slots]
    torch.testing.assert_close(stored[:, :width], first)
    assert stored[:, width:].isnan().all()


def test_with_no_teacher_it_is_plain_replay_of_a_balanced_memory():
    sdp = support.learner(support.records(40), method="sdp", teacher="none")
    er = support.learner(support.records(40), method="er", short_memory=0, long_policy="greedy")
    assert (support.weights(sdp), sdp.method.flops) == (support.weights(er), er.method.flops)


@pytest.mark.parametrize("preset", PRESETS)
def test_only_sdp_always_stores_the_newcomer(preset):
    policies = {
        method: resolve({"preset": preset, "method": method, "backbone": "convnet"}).long_policy
        for method in ("sdp", "ucl-sdp", "gdumb")
    }
    assert policies == {"sdp": "greedy", "ucl-sdp": "balanced", "gdumb": "balanced"}


def test_a_fixed_lambda_stays():
    assert support.learner(support.records(40), fixed_lambda=0.25).method.lambda_ == 0.25
