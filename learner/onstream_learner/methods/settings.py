"""The settings of single methods. They are apart from the methods' code, which imports torch."""

import math
from typing import Literal

from onstream_core.config.settings import Settings, setting
from onstream_core.errors import SettingError
from onstream_learner.config.training import method_choice


class ICaRLSettings(Settings):
    """Method icarl"""

    copy_every: int = setting(
        2500, "Updates between frozen copies of the network, here and in teacher=periodic.", low=1
    )


class SDPSettings(Settings):
    """Methods ucl-sdp and sdp"""

    teacher: Literal["sdp", "average", "periodic", "logits", "features", "none"] = setting(
        "sdp", "What SDP's loss distils from."
    )
    teacher_share: float = method_choice(
        1.0, "Share of a batch that is distilled, but at least two samples.", low=0, high=1
    )
    label_smoothing: float = method_choice(
        0.0, "Share of each target that is spread over the known classes.", low=0, high=0.9
    )
    confidence_every: int = method_choice(
        1, "Score the new samples for λ before one in this many updates.", low=1
    )
    fixed_lambda: float | None = setting(
        None, "A constant λ, the weight of the cross-entropy against distillation.", low=0, high=1
    )
    mu: float = setting(2500.0, "μ: the mean age of the teacher's weights, in updates.", low=2)
    c2: float = setting(0.75, "c²: the variance of that age, divided by μ².", low=0, high=1)
    confidence_window: int = setting(100, "Recent samples of each class that set λ.", low=1)
    confidence_from: Literal["teacher", "student"] = setting("teacher", "Whose confidence sets λ.")
    lambda_rule: Literal["paper", "code"] = setting(
        "code", "Compute λ by SDP's equation 12, or as its released code does."
    )
    eta_rule: Literal["paper", "code"] = setting(
        "paper", "Compute η by SDP's equation 11, or as its released code does."
    )
    lambda_scales_rate: bool = setting(
        False, "Multiply the learning rate by λ, as SDP's released code does."
    )

    def distilled_count(self, batch_size: int) -> int:
        """Returns how many samples of a batch the teacher sees. Its BatchNorm needs two."""
        return max(2, round(self.teacher_share * batch_size))

    def teacher_rates(self) -> tuple[float, float]:
        """Returns α and β of SDP's equation 9, the rates of the teacher's two moving averages."""
        mu, c2 = self.mu, self.c2
        low, high = 1 / 2 - 1 / mu, 1 - 1 / mu
        if not low < c2 < high:
            raise SettingError(f"with mu {mu:g}, c2 must lie between {low:g} and {high:g}")
        root, scale = math.sqrt(2 * c2 + 2 / mu - 1), mu * (1 - c2) - 1
        if 1 + root > scale:
            raise SettingError(f"mu {mu:g} and c2 {c2:g} give a rate above 1: raise mu or lower c2")
        return (1 + root) / scale, (1 - root) / scale


class DERSettings(Settings):
    """Method der++"""

    der_alpha: float = setting(0.5, "Weight of the loss on stored logits.", low=0)
    der_beta: float = setting(0.5, "Weight of the loss on replayed labels.", low=0)


class MIRSettings(Settings):
    """Method mir"""

    candidates: int = setting(50, "Samples that the replayed ones are chosen from.", low=1)


class GDumbSettings(Settings):
    """Method gdumb"""

    retrain_every: int = setting(2000, "Samples between trainings of a fresh network.", low=1)
    epochs: int | None = setting(
        None, "Epochs of each training. Default: follow updates_per_sample.", low=1
    )


class CLIBSettings(Settings):
    """Method clib"""

    importance_every: int = setting(10, "Updates between passes over the whole memory.", low=1)


class SCRSettings(Settings):
    """Method scr"""

    temperature: float = setting(0.07, "Temperature of the contrastive loss.", low=0.001)


class FrozenSettings(Settings):
    """A frozen backbone"""

    features: Literal["patches", "layers", "last"] = method_choice(
        "last",
        "For method frozen: the backbone's output with its inner layers and colour, or the output "
        "alone. With patches, any other method trains a head on its patch tokens besides.",
    )
    max_features: int | None = setting(
        None,
        "Newest samples whose features are kept, so that they can be relabelled or removed. "
        "Default: id_window.",
        low=1,
    )


class MethodSettings(
    FrozenSettings,
    SCRSettings,
    CLIBSettings,
    GDumbSettings,
    MIRSettings,
    DERSettings,
    ICaRLSettings,
    SDPSettings,
):
    """The settings of all built-in methods. Each is accepted whichever method is chosen."""
