"""SOAP (Vyas et al., 2024): Adam, in the eigenbasis of the gradient's covariance.

Neighbouring pixels and channels are strongly correlated, and so are the features that the head
gets. So a few directions make up most of a gradient. Adam scales each coordinate separately, and
can even those directions out only once they are the coordinates.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from onstream_learner.state import State
from onstream_learner.training.graph import Graphs

HEAD = "head.weight"
BETAS = (0.9, 0.99)  # for Adam: a short second moment recovers quickly from a change of basis
WIDEST = 256  # Rotating a convolution's longer axis would cost as much as the network does.
WIDEST_HEAD = 512  # Finding a basis takes the cube of this.
COVARIANCE_EVERY = 5  # updates between two samples of the covariances
COVARIANCE_SPAN = 50  # samples in their moving average
RENEW_EVERY, FIRST_RENEWALS = 100, (10, 30)  # the updates after which the bases are renewed

Bases = dict[int, Tensor]  # an orthogonal matrix for each axis that is rotated


class RotatedWeight:
    """A weight with a basis for some of its axes.

    Adam optimises `change` in the weight's place. That tensor starts each update at zero, and so
    ends it as the change to make, or still at zero if the update was dropped.
    """

    GAIN: ClassVar[float]  # its learning rate, relative to that of the weights that are not rotated

    def __init__(self, weight: Tensor, shape: Sequence[int], axes: Iterable[int]) -> None:
        """`axes` are those of `shape`, which is how the weight is seen."""
        self._bases = {axis: torch.eye(shape[axis], device=weight.device) for axis in axes}
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self._bases.items()}
        self.attach(weight, shape)

    def attach(self, weight: Tensor, shape: Sequence[int]) -> None:
        self._weight, self.change = weight, weight.new_zeros(shape)
        self.gradient = torch.zeros_like(self.change)
        sizes = [*map(len, self._bases.values())]
        self.rotation_flops = 2 * weight.numel() * sum(sizes)
        self.renewal_flops = 2 * (self.rotation_flops + sum(size**3 for size in sizes))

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
        self._weight.detach().add_(self._like_weight(change), alpha=self.GAIN)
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
        return tensor


class Kernel(RotatedWeight):
    """A convolution's weight, seen as [outputs, taps, inputs]."""

    GAIN = 2

    def __init__(self, weight: Tensor) -> None:
        outputs, inputs, height, width = weight.shape
        shape = outputs, height * width, inputs
        super().__init__(weight, shape, (axis for axis, size in enumerate(shape) if size <= WIDEST))

    def _like_weight(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, 1, self._weight.shape[2:]).permute(0, 3, 1, 2)


class Head(RotatedWeight):
    """Only the features are rotated, so each class keeps a row of its own, and rows can be added.

    Features are all positive. Adam's step moves a whole row along their mean, which swings its
    logit. Here the mean is just one coordinate, so the steps can be far longer.
    """

    GAIN = 10

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight, weight.shape, [1])


class Soap:
    """The rotations around Adam's step, for some named weights. With none, it does nothing."""

    def __init__(self, weights: dict[str, RotatedWeight]) -> None:
        self.weights = weights

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        """Rotates the convolutions and the head, if they are trained."""
        weights: dict[str, RotatedWeight] = {}
        for name, weight in network.named_parameters():
            if weight.requires_grad and weight.ndim == 4:
                weights[name] = Kernel(weight)
            elif weight.requires_grad and name == HEAD and weight.shape[1] <= WIDEST_HEAD:
                weights[name] = Head(weight)
        return cls(weights)

    @property
    def _rotation_flops(self) -> int:
        return sum(weight.rotation_flops for weight in self.weights.values())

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
        for name in state:  # Older checkpoints lack the head.
            self.weights[name].restore(state[name])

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
