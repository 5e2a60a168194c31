"""The optimiser, against Adam on explicitly rotated weights."""

from functools import reduce

import pytest
import torch
from torch import nn

import support
from onstream.comparison import cost, runs
from onstream.comparison.recipe import Recipe
from onstream_learner.training import soap
from onstream_learner.training.graph import Graphs


class Trial:
    """Optimises one weight, with gradients that the test supplies."""

    def __init__(self, *shape):
        torch.manual_seed(0)
        self.weight = nn.Parameter(torch.zeros(shape))
        self.rotated = (soap.Kernel if len(shape) == 4 else soap.Head)(self.weight)
        self.soap, self.updates = soap.Soap({"weight": self.rotated}), 0
        self.adam = torch.optim.Adam([self.rotated.change], 0.01, soap.BETAS)

    def step(self, gradient):
        """Returns the weight's change."""
        before, self.weight.grad = self.weight.detach().clone(), gradient
        self.soap.step(self.adam)
        self.updates += 1
        self.soap.after_update(self.updates, self.adam, Graphs())
        return self.weight.detach() - before

    def basis(self):
        """Returns the basis of the whole weight, flattened to one vector."""
        return reduce(torch.kron, (axis["basis"] for axis in self.rotated.state().values()))

    def moment(self, name):
        return self.adam.state[self.rotated.change][name].flatten().clone()


def flat(tensor):
    return tensor.permute(0, 2, 3, 1).flatten()


def test_a_step_is_adam_s_in_the_rotated_coordinates():
    trial = Trial(4, 2, 3, 2)
    for _ in range(12):
        trial.step(torch.randn(4, 2, 3, 2))
    gradient, basis = torch.randn(4, 2, 3, 2), trial.basis()
    assert basis.diag().abs().max() < 0.9
    seen = flat(gradient) @ basis
    mean = trial.moment("exp_avg").lerp(seen, 0.1) / (1 - 0.9**13)
    square = trial.moment("exp_avg_sq").lerp(seen**2, 0.01) / (1 - 0.99**13)
    expected = basis @ (-0.01 * soap.Kernel.GAIN * mean / square.sqrt())
    torch.testing.assert_close(flat(trial.step(gradient)), expected)


def test_momentum_keeps_its_direction_when_the_basis_changes():
    trial, mean = Trial(4, 2, 3, 2), 0
    for _ in range(31):
        trial.step(gradient := torch.randn(4, 2, 3, 2))
        mean = 0.9 * mean + 0.1 * flat(gradient)
    torch.testing.assert_close(trial.basis() @ trial.moment("exp_avg"), mean)


def test_a_faint_steady_direction_is_followed_beside_a_loud_noisy_one():
    trial = Trial(1, 2, 1, 1)
    loud, faint = torch.tensor([[1.0, 1.0], [1.0, -1.0]]).view(2, 1, 2, 1, 1) / 2**0.5
    for _ in range(500):
        change = trial.step(30 * torch.randn(()) * loud + faint)
    full_step = 0.01 * soap.Kernel.GAIN
    assert -(change * faint).sum() > 0.3 * full_step  # Adam's step would be 0.05 of it.


def test_an_axis_that_is_too_long_is_left_as_it_is():
    trial = Trial(soap.WIDEST + 1, 2, 1, 1)
    gradient = torch.randn(soap.WIDEST + 1, 2, 1, 1)
    torch.testing.assert_close(trial.step(gradient), -0.01 * soap.Kernel.GAIN * gradient.sign())
    assert [*trial.rotated.state()] == ["1", "2"]


def test_the_head_s_step_for_one_class_moves_no_other():
    trial, only_first = Trial(3, 5), torch.tensor([[1.0], [0], [0]])
    for _ in range(12):
        change = trial.step(torch.rand(3, 5) * only_first)
    assert trial.basis().diag().abs().max() < 0.9
    assert change.any(1).tolist() == [True, False, False]


@pytest.mark.parametrize(("features", "rotated"), [(512, ["head.weight"]), (2048, [])])
def test_a_head_on_very_many_features_gets_plain_adam(features, rotated):
    network = nn.ModuleDict({"head": nn.Linear(features, 3)})
    assert [*soap.Soap.of(network).weights] == rotated


def test_a_grown_head_keeps_its_moments_and_is_still_trained():
    method = support.learner(support.records(48)).method
    old = dict(method.student.state()["optimizer"][soap.HEAD])
    for _ in range(14):
        method.student.add_class()
    grown = method.student.state()["optimizer"][soap.HEAD]
    assert old["exp_avg"][:3].any()
    assert torch.equal(grown["exp_avg"][:16], old["exp_avg"])
    assert grown["step"] == old["step"]
    before = method.student.network.head.weight.detach().clone()
    method.update()
    assert len(before) == 32
    assert (method.student.network.head.weight != before)[:3].all()


def test_dropped_updates_spoil_no_basis(monkeypatch):
    method = support.learner(support.records(20)).method
    batch = method.draw()
    with monkeypatch.context() as patch:
        patch.setattr(method, "draw", lambda: batch._replace(pixels=batch.pixels * torch.nan))
        for _ in range(6):  # These include a sample of the covariances, and a renewal of the bases.
            method.update()
    method.update()
    assert (method.student.dropped, method.model({"a": 0}).is_finite()) == (6, True)


def test_a_caller_s_autocast_does_not_reach_it():
    with torch.autocast("cpu"):
        inside = support.learner(support.records(48), fixed_lambda=0.5, holdout=0)
    outside = support.learner(support.records(48), fixed_lambda=0.5, holdout=0)
    assert support.weights(inside) == support.weights(outside)


@pytest.mark.parametrize(("preset", "least"), [("cpu", 0.97), ("gpu", 0.85)])
def test_a_lighter_teacher_saves_what_soap_costs(preset, least, tmp_path):
    recipe = Recipe(
        rows={name: {"method": name} for name in ("ucl-sdp", "sdp")},
        columns={preset: {"preset": preset, "device": "cpu", "data": "cifar10"}},
        seeds=[1],
    )
    ours, sdp = (cost.run_flops(run)[0] for run in runs.plan(recipe, tmp_path))
    assert least * sdp < ours <= sdp
