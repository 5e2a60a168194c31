"""SOAP (Vyas et al., 2024) for convolutions: Adam, in the eigenbasis of the gradient's covariance.

Neighbouring pixels and channels are strongly correlated, so a few directions make up most of a
gradient. Adam scales each coordinate separately, and can even those directions out only once they
are the coordinates.
"""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from onstream_learner.state import State
from onstream_learner.training.graph import Graphs

BETAS = (0.9, 0.99)  # for Adam: a short second moment recovers quickly from a change of basis
GAIN = 2  # the learning rate of the convolutions, relative to that of the other weights
HEAD_GAIN = 3  # and that of the head, which must keep up with features that change so quickly
WIDEST = 256  # A longer axis is not rotated, since that would cost as much as the network does.
COVARIANCE_EVERY = 5  # updates between two samples of the covariances
COVARIANCE_SPAN = 50  # samples in their moving average
RENEW_EVERY, FIRST_RENEWALS = 100, (10, 30)  # the updates after which the bases are renewed

Bases = dict[int, Tensor]  # an orthogonal matrix for each axis that is rotated


class RotatedWeight:
    """One convolution's weight, seen as [outputs, taps, inputs], with a basis for each axis.

    Adam optimises `change` in the weight's place. That tensor starts each update at zero, and so
    ends it as the change to make, or still at zero if the update was dropped.
    """

    def __init__(self, weight: Tensor) -> None:
        self._weight = weight
        outputs, inputs, height, width = weight.shape
        self.change = weight.new_zeros(outputs, height * width, inputs)
        self.gradient = torch.zeros_like(self.change)
        sizes = {axis: size for axis, size in enumerate(self.change.shape) if size <= WIDEST}
        self._bases = {axis: torch.eye(size, device=weight.device) for axis, size in sizes.items()}
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self._bases.items()}
        self.rotation_flops = 2 * weight.numel() * sum(sizes.values())
        self.renewal_flops = 2 * (self.rotation_flops + sum(size**3 for size in sizes.values()))

    @property
    def nbytes(self) -> int:
        tensors = self.change, self.gradient, *self._bases.values(), *self.covariances.values()
        return sum(tensor.nbytes for tensor in tensors)

    def rotate_gradient(self) -> None:
        if (gradient := self._weight.grad) is not None:
            self._like_weight(self.gradient).copy_(gradient)
            self.change.grad, self._weight.grad = rotate(self.gradient, self._bases), None

    def apply_change(self) -> None:
        change = rotate(self.change, {axis: basis.T for axis, basis in self._bases.items()})
        self._weight.detach().add_(self._like_weight(change), alpha=GAIN)
        self.change.zero_()

    def sample_covariances(self) -> None:
        for axis, covariance in self.covariances.items():
            rows = self.gradient.movedim(axis, 0).flatten(1)
            covariance.lerp_((rows @ rows.T).nan_to_num(0, 0, 0), 1 / COVARIANCE_SPAN)

    def change_bases(self, bases: Bases, moments: State) -> None:
        """Switch to these bases, and transform Adam's moments to match."""
        transforms = {axis: self._bases[axis].T @ basis for axis, basis in bases.items()}
        for axis, basis in bases.items():
            self._bases[axis].copy_(basis)
        mean, square = moments["exp_avg"], moments["exp_avg_sq"]
        mean.copy_(rotate(mean, transforms))
        square.copy_(rotate(square, {axis: t.square() for axis, t in transforms.items()}))

    def state(self) -> State:
        return {
            str(axis): {"basis": basis, "covariance": self.covariances[axis]}
            for axis, basis in self._bases.items()
        }

    def restore(self, state: State) -> None:
        for axis, tensors in self.state().items():
            for name, tensor in tensors.items():
                tensor.copy_(state[axis][name])

    def _like_weight(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, 1, self._weight.shape[2:]).permute(0, 3, 1, 2)


class Soap:
    """The rotations around Adam's step, for some named weights. With none, it does nothing."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = {name: RotatedWeight(weight) for name, weight in weights.items()}
        self._rotation_flops = sum(weight.rotation_flops for weight in self.weights.values())

    @property
    def mean_flops(self) -> float:
        """Roughly what SOAP adds to an update, in the long run."""
        return (2 + 1 / COVARIANCE_EVERY + 2 / RENEW_EVERY) * self._rotation_flops

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        for weight in self.weights.values():
            weight.rotate_gradient()
        optimizer.step()
        for weight in self.weights.values():
            weight.apply_change()

    def after_update(self, updates: int, optimizer: torch.optim.Optimizer, graphs: Graphs) -> int:
        """Sample the covariances and renew the bases, if due. Returns this update's FLOPs."""
        if not self.weights:
            return 0
        flops = 2 * self._rotation_flops
        if updates % COVARIANCE_EVERY == 0:
            graphs.run(self._sample_covariances)
            flops += self._rotation_flops
        if updates % RENEW_EVERY == 0 or updates in FIRST_RENEWALS:
            flops += self._renew_bases(optimizer)
        # The gradients are not saved, so the next update must not depend on them.
        torch._foreach_zero_([weight.gradient for weight in self.weights.values()])
        return flops

    def state(self) -> State:
        return {name: weight.state() for name, weight in self.weights.items()}

    def restore(self, state: State) -> None:
        for name, weight in self.weights.items():
            weight.restore(state[name])

    def _sample_covariances(self) -> None:
        for weight in self.weights.values():
            weight.sample_covariances()

    def _renew_bases(self, optimizer: torch.optim.Optimizer) -> int:
        trained = [weight for weight in self.weights.values() if optimizer.state.get(weight.change)]
        bases = iter(eigenvectors([c for weight in trained for c in weight.covariances.values()]))
        for weight in trained:
            new = {axis: next(bases) for axis in weight.covariances}
            weight.change_bases(new, optimizer.state[weight.change])
        return sum(weight.renewal_flops for weight in trained)


def convolutions(network: nn.Module) -> dict[str, Tensor]:
    return {name: w for name, w in network.named_parameters() if w.ndim == 4 and w.requires_grad}


def eigenvectors(matrices: list[Tensor]) -> list[Tensor]:
    """Returns the eigenvectors of each symmetric matrix, computed in float64.

    Each call to `eigh` makes the host wait for a GPU, so matrices of one size share a call. On a
    CPU each has its own, since LAPACK's rounding depends on a matrix's alignment within a batch.
    """
    batches = defaultdict(list)
    for n, matrix in enumerate(matrices):
        batches[n if matrix.is_cpu else matrix.shape].append(n)
    found: dict[int, Tensor] = {}
    for members in batches.values():
        stacked = torch.stack([matrices[n] for n in members]).double()
        for n, vectors in zip(members, torch.linalg.eigh(stacked).eigenvectors, strict=True):
            found[n] = vectors.float()
    return [found[n] for n in range(len(matrices))]


def rotate(tensor: Tensor, bases: Bases) -> Tensor:
    """Returns the tensor's coordinates in `bases`. Each pass moves the first axis to the end."""
    shape = tensor.shape
    for axis, size in enumerate(shape):
        tensor = tensor.reshape(size, -1).T
        if axis in bases:
            tensor = tensor @ bases[axis]
    return tensor.reshape(shape).contiguous()
