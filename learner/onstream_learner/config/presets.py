"""Named sets of learning settings: onstream's own, and the papers'."""

from typing import Any, NamedTuple

from onstream_core.config.settings import Values
from onstream_core.installed import has_torch


class Preset(NamedTuple):
    common: Values
    by_method: dict[str, Values] = {}  # noqa: RUF012

    def values(self, method: str) -> Values:
        return self.common | self.by_method.get(method, {})


MODEL_CHOICES = ("preset", "method", "backbone")  # the settings that choose others

GPU = {
    "backbone": "resnet18",
    "updates_per_sample": 1.0,
    "learning_rate": 3e-4,
    "mu": 10_000.0,
    "copy_every": 10_000,
    "cutmix": 0.5,
    "randaugment": 2,
    # One evaluation of 10,000 held-out images costs as much as training on 160 new samples.
    "eval_every": 5000,
}


def _sdp(importance_every: int = 1, **values: Any) -> Preset:
    """Section 6 of the SDP paper. `sdp` follows the released code, which gave its figures."""
    common = GPU | {"eval_every": 100, "estimator": "published", "precision": "float32"} | values
    by_method: dict[str, Values] = {
        "sdp": {"eta_rule": "code", "lambda_scales_rate": True, "train_head": False},
        "gdumb": {"epochs": 256, "retrain_every": common["eval_every"]},
        "clib": {"importance_every": importance_every},
    }
    return Preset(common, by_method)


def _ucl(der: tuple[float, float, float], **values: Any) -> Preset:
    """Appendix C of the UCL paper, at its online end: 50 updates for each 64 samples."""
    common = {
        "backbone": "resnet18",
        "precision": "float32",
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "batch_size": 128,
        "updates_per_sample": 50 / 64,
        "memory": 7000,
        "copy_every": 1_000_000,  # so that iCaRL copies its network only at task boundaries
    }
    half_new = {"short_memory": 64, "short_share": 0.5}
    weights = dict(zip(("der_alpha", "der_beta", "learning_rate"), der, strict=True))
    return Preset(common | values, {"der++": half_new | weights})


PRESETS = {
    # The default method's updates are cheaper, so it makes more of them with the FLOPs of `sdp`.
    "cpu": Preset({}, {"ucl-sdp": {"updates_per_sample": 0.28}}),
    # Preset `cpu`, tuned to a short stream, and evaluated often enough to watch.
    "demo": Preset(
        {
            "updates_per_sample": 0.5,
            "mu": 600.0,
            "eval_every": 100,
            "knowledge_every": 600,
            "max_held_out": 1000,
        }
    ),
    "gpu": Preset(GPU),
    "pretrained": Preset(
        {
            "method": "frozen",
            "backbone": "facebook/dinov2-small",
            "eval_every": 50,
            "knowledge_every": 200,
            "id_window": 50_000,
        }
    ),
    # The default method trains a small head on the patch tokens of a frozen backbone.
    "fine-tuned": Preset(
        {
            "backbone": "facebook/dinov2-small",
            "features": "patches",
            "learning_rate": 1e-3,
            "batch_size": 8,
            "updates_per_sample": 2.0,
            "mu": 200.0,
            "memory": 500,
            "eval_every": 50,
            "knowledge_every": 200,
            "max_held_out": 1000,
            "id_window": 50_000,
        },
        {"ucl-sdp": {"teacher_share": 0.5, "label_smoothing": 0.0, "average_over": 100}},
    ),
    "sdp-cifar10": _sdp(),
    "sdp-cifar100": _sdp(memory=2000, updates_per_sample=3.0),
    "sdp-tinyimagenet": _sdp(
        backbone="resnet18-imagenet",
        image_size=64,
        memory=4000,
        batch_size=32,
        updates_per_sample=3.0,
        eval_every=200,
        knowledge_every=20_000,
    ),
    "sdp-imagenet": _sdp(
        backbone="resnet18-imagenet",
        image_size=224,
        memory=20_000,
        batch_size=256,
        updates_per_sample=0.25,
        eval_every=2000,
        knowledge_every=100_000,
        max_held_out=50_000,
        importance_every=10,
    ),
    "ucl-cifar100": _ucl(der=(0.1, 0.5, 0.03)),
    "ucl-miniimagenet": _ucl(der=(0.3, 0.8, 0.1), backbone="resnet18-imagenet", image_size=84),
    "ucl-core50": _ucl(
        der=(0.1, 1.0, 0.1),
        backbone="resnet18-imagenet",
        image_size=128,
        memory=14_000,
        max_held_out=45_000,
    ),
}


def default_preset(device: str = "cpu") -> str:
    if not has_torch():
        return "pretrained"
    return "cpu" if device == "cpu" else "gpu"


def with_preset(values: Values) -> Values:
    """Fill in the preset's values, to find the method and backbone without importing torch."""
    return PRESETS[values.get("preset") or default_preset()].common | values
