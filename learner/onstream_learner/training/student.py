"""The network in training: its optimiser, its growing head, and the average that is served."""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from onstream_core.networks.classifier import Classifier, input_channels
from onstream_core.networks.hub import wrong_size
from onstream_core.networks.model import BUILDING
from onstream_learner.config.training import TrainingSettings
from onstream_learner.memory.policies import Indices
from onstream_learner.state import State
from onstream_learner.tensors import upload, with_rows
from onstream_learner.training import soap
from onstream_learner.training.graph import Graphs
from onstream_learner.training.rank import Rank

M = TypeVar("M", bound=nn.Module)

FIRST_ROWS = 16
AVERAGE_WARMUP = 10  # Early on, the served average spans a tenth of the updates so far.
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "soap": partial(torch.optim.Adam, betas=soap.BETAS),
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
}


class Student:
    def __init__(self, settings: TrainingSettings, rng: np.random.Generator) -> None:
        self._settings = settings
        self._rng = rng
        self.network = self._seeded(lambda: Classifier.initial(settings.backbone, FIRST_ROWS))
        self._extras = nn.Sequential()
        self._backbone_flops = count_flops(
            settings.backbone, settings.image_size, settings.trained_share
        )
        freeze_lower_layers(self.network.backbone, settings.trained_share)
        self.network.lay_out(settings.device)
        self.network.head.requires_grad_(settings.train_head)
        self.served = copy.deepcopy(self.network) if settings.average_over > 1 else self.network
        self.rate = torch.tensor(settings.learning_rate, device=settings.device)
        optimizer = OPTIMIZERS[settings.optimizer]
        # Each group costs a kernel at every step, so the head and the backbone may share one.
        groups = [
            {"params": [], "gain": gain, "lr": self.rate if gain == 1 else self.rate.clone()}
            for gain in dict.fromkeys([1, settings.backbone_rate])
        ]
        self.optimizer = optimizer(groups, lr=self.rate, fused=True)
        self._soap = soap.Soap.of(self.network) if settings.optimizer == "soap" else soap.Soap({})
        self.graphs = Graphs()
        self._one = torch.ones((), device=settings.device)
        # A fused optimiser skips its step when this flag is set, as a gradient scaler would set it.
        self._not_finite = torch.zeros_like(self._one)
        self.optimizer.found_inf = self._not_finite  # type: ignore[attr-defined]
        self._statistics = statistics(self.network)
        self._good_statistics = [statistic.clone() for statistic in self._statistics]
        self.dropped = torch.zeros_like(self._one, dtype=torch.int64)
        self._bfloat16 = uses_bfloat16(settings)
        self.classes = 0
        self.updates = 0
        self._list_weights()

    @property
    def rows(self) -> int:
        return self.network.head.out_features

    @property
    def inference_flops(self) -> int:
        """The FLOPs of one image's forward pass through the backbone."""
        return self._backbone_flops[0]

    @property
    def training_flops(self) -> int:
        """The FLOPs of one image's forward and backward passes."""
        matrices = (weight for weight in self._extras.parameters() if weight.ndim == 2)
        return self._backbone_flops[1] + 6 * sum(
            map(Tensor.numel, [self.network.head.weight, *matrices])
        )

    @property
    def optimizer_flops(self) -> float:
        """The optimiser's FLOPs in an average update."""
        return self._soap.mean_flops

    @property
    def nbytes(self) -> int:
        return sum(map(weight_bytes, {self.network, self.served, self._extras}))

    @property
    def optimizer_bytes(self) -> int:
        moments = (tensor for state in self.optimizer.state.values() for tensor in state.values())
        return sum(part.nbytes for part in [*moments, *self._soap.weights.values()])

    def attach(self, build: Callable[[], M]) -> M:
        """Build one more module, such as a projection head, to be trained and saved too."""
        module = self._seeded(build).to(self._settings.device)
        self._extras.append(module)
        self._list_weights()
        return module

    def add_class(self, like: Indices | None = None) -> None:
        """The new row is random, or else the mean of the rows `like`."""
        if self.classes == self.rows:
            self._grow(2 * self.rows)
        if like is not None and len(like) and self._settings.train_head:
            rows = upload(like, self._one.device)
            for head in {self.network.head, self.served.head}:
                for weight in map(Tensor.detach, head.parameters()):
                    weight[self.classes] = weight[rows].mean(0)
        self.classes += 1

    def autocast(self) -> torch.autocast:
        """The context for a step. The weights, their averages and the optimiser stay in float32."""
        device = self._one.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self._bfloat16, cache_enabled=False)

    def descend(self, loss: Tensor, rank: Rank) -> None:
        """Take the optimiser's step.

        If the loss or a gradient is not finite, the step is dropped, and BatchNorm's statistics
        are put back. That is decided on the device, so the host does not wait.
        """
        with self._in_float32():
            loss.backward()
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        rank.average([loss.detach(), *gradients, *self._statistics])
        self._not_finite.copy_(~loss.isfinite())
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, self._not_finite, self._one)
        for group in self.optimizer.param_groups:
            if group["lr"] is not self.rate:  # A method may have changed `rate`.
                torch.mul(self.rate, group["gain"], out=group["lr"])
        with self._in_float32():
            self._soap.step(self.optimizer)
        self.optimizer.zero_grad()
        not_finite = self._not_finite.bool()
        for statistic, good in zip(self._statistics, self._good_statistics, strict=True):
            torch.where(not_finite, good, statistic, out=good)
        torch._foreach_copy_(self._statistics, self._good_statistics)
        self.dropped += not_finite

    def after_update(self) -> int:
        """Move the served average, and adapt the optimiser. Returns the optimiser's FLOPs."""
        self.updates += 1
        if self.served is not self.network:
            span = min(self._settings.average_over, max(1, self.updates / AVERAGE_WARMUP))
            torch._foreach_lerp_(self._averaged, self._live, 1 / span)
        with self._in_float32():
            return self._soap.after_update(self.updates, self.optimizer, self.graphs)

    def state(self) -> State:
        return {
            "classes": self.classes,
            "updates": self.updates,
            "dropped": self.dropped,
            "rate": self.rate,
            "network": self.network.state_dict(),
            "served": None if self.served is self.network else self.served.state_dict(),
            "extras": self._extras.state_dict(),
            "rotated": self._soap.state(),
            "optimizer": {
                name: self.optimizer.state[weight]
                for name, weight in self._trained.items()
                if weight in self.optimizer.state
            },
        }

    def restore(self, state: State) -> None:
        self._grow(len(state["network"]["head.bias"]))
        self.classes, self.updates = state["classes"], state["updates"]
        self.network.load_state_dict(state["network"])
        torch._foreach_copy_(self._good_statistics, self._statistics)
        self.dropped.copy_(state["dropped"])
        self.rate.copy_(state.get("rate", self.rate))  # Older checkpoints lack it.
        self.served.load_state_dict(state["served"] or state["network"])
        self._extras.load_state_dict(state["extras"])
        self._soap.restore(state["rotated"])
        for name, moments in state["optimizer"].items():
            weight = self._trained[name]
            # A fused step needs each moment laid out in memory as its weight is.
            self.optimizer.state[weight] = {
                key: torch.empty_like(weight).copy_(value) if value.ndim else value.to(weight)
                for key, value in moments.items()
            }

    def _grow(self, rows: int) -> None:
        """Extend the head. Its existing rows keep their weights and their optimiser state."""
        bound = self.network.head.in_features**-0.5
        for name in "weight", "bias":
            old = self.network.head.get_parameter(name)
            shape = (rows - len(old), *old.shape[1:])
            fresh = upload(self._rng.uniform(-bound, bound, shape).astype(np.float32), old.device)
            for head in {self.network.head, self.served.head}:
                grown = torch.cat([head.get_parameter(name).detach(), fresh])
                setattr(head, name, nn.Parameter(grown, old.requires_grad))
                head.out_features = rows
        if rotated := self._soap.weights.get(soap.HEAD):
            rotated.attach(self.network.head.weight, self.network.head.weight.shape)
        before = self._trained
        self._list_weights()
        for name in "head.weight", "head.bias":
            self.optimizer.state[self._trained[name]] = {
                key: with_rows(value, rows) if value.ndim else value
                for key, value in self.optimizer.state.pop(before[name], {}).items()
            }
        self.graphs.clear()

    def _in_float32(self) -> torch.autocast:
        return torch.autocast(self._one.device.type, enabled=False)

    def _seeded(self, build: Callable[[], M]) -> M:
        return seeded(int(self._rng.integers(2**63)), build)

    def _list_weights(self) -> None:
        extras = self._extras.named_parameters("extras")
        weights: dict[str, Tensor] = dict([*self.network.named_parameters(), *extras])
        self._weights = list(weights.values())
        self._trained = weights | {name: w.change for name, w in self._soap.weights.items()}
        groups = self.optimizer.param_groups
        for group in groups:
            group["params"] = []
        for name, weight in self._trained.items():
            groups[-1 if name.startswith("backbone.") else 0]["params"].append(weight)
        self._live, self._averaged = float_weights(self.network), float_weights(self.served)


def uses_bfloat16(settings: TrainingSettings) -> bool:
    if settings.precision == "auto" and settings.device != "cpu":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return settings.precision == "bfloat16"


def seeded(seed: int, build: Callable[[], M]) -> M:
    """Build a module from `seed`, and leave torch's global generator as it was."""
    with BUILDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build()


def freeze_lower_layers(backbone: nn.Module, trained_share: float) -> None:
    """Leave only the last `trained_share` of the weights to be trained, in whole tensors."""
    weights = [*backbone.parameters()]
    allowed = trained_share * sum(weight.numel() for weight in weights)
    for weight in reversed(weights):
        if (allowed := allowed - weight.numel()) < 0:
            weight.requires_grad_(False)


def statistics(module: nn.Module) -> list[Tensor]:
    """Returns BatchNorm's running means and variances."""
    return [buffer for buffer in module.buffers() if buffer.is_floating_point()]


def float_weights(module: nn.Module) -> list[Tensor]:
    """Returns the parameters and BatchNorm's statistics, detached but sharing their memory."""
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


def weight_bytes(module: nn.Module) -> int:
    return sum(weight.nbytes for weight in float_weights(module))


@cache
def count_flops(name: str, side: int, trained_share: float = 1) -> tuple[int, int]:
    """Returns one image's FLOPs in a forward pass, and in a forward and a backward pass."""
    with torch.device("meta"), torch.enable_grad():
        backbone = Classifier.untrained(name, 1).backbone.eval()
        freeze_lower_layers(backbone, trained_share)
        with FlopCounterMode(display=False) as counter:
            try:
                features = backbone(torch.zeros(1, input_channels(name), side, side))
            except (ValueError, RuntimeError, AssertionError) as error:
                raise wrong_size(name, side) from error
            forward = counter.get_total_flops()
            if features.requires_grad:
                features.sum().backward()
    return forward, counter.get_total_flops()
