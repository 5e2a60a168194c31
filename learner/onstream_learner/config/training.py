"""The settings that several methods share. A single method's are in `methods/settings.py`."""

from typing import Any, Literal

from onstream_core.config.settings import Job, Settings, setting

SET_BY_METHOD = "The method sets the default."

PresetName = Literal[
    "cpu",
    "demo",
    "gpu",
    "pretrained",
    "fine-tuned",
    "sdp-cifar10",
    "sdp-cifar100",
    "sdp-tinyimagenet",
    "sdp-imagenet",
    "ucl-cifar100",
    "ucl-miniimagenet",
    "ucl-core50",
]


def method_choice(default: Any, doc: str, **options: Any) -> Any:
    """Declare a setting whose default each method may choose. `default` is ER's choice."""
    return setting(default, f"{doc} {SET_BY_METHOD}", **options)


class GeneralSettings(Settings):
    """Method, network and device"""

    preset: PresetName = setting(
        "cpu",
        "A set of defaults for the other settings. With no method or backbone either, up, run and "
        "learn default to pretrained, except on named data sets and images of up to 64 pixels. "
        "Otherwise the default is cpu, or gpu on CUDA.",
        flag=True,
    )
    method: str = setting(
        "ucl-sdp",
        "One of ucl-sdp, sdp, er, finetune, der++, mir, gdumb, clib, icarl, scr and frozen, "
        "or your own as FILE.py:CLASS.",
        flag=True,
    )
    backbone: str = setting(
        "convnet",
        "convnet, resnet18, resnet18-imagenet, or a timm or Hugging Face name or folder.",
        flag=True,
    )
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", flag=True)
    seed: int = setting(0, "Seeds the stream and the learner.", low=0, flag=True)
    image_size: int = setting(
        32,
        "Images are resized to this side. A pretrained backbone sets the default.",
        low=8,
        high=1024,
        flag=True,
    )
    holdout: float = setting(
        0.1,
        "Share of samples without a split that is held out.",
        low=0,
        high=0.9,
        flag=Job.LEARN_FROM_BUS,
    )
    normal: str | None = setting(
        None, "The class of good parts. Each answer then says whether it is abnormal.", flag=True
    )
    id_window: int = setting(200_000, "Recent ids that are remembered, to ignore repeats.", low=1)


class UpdateSettings(Settings):
    """Gradient updates"""

    batch_size: int = setting(16, "Samples in one update.", low=2, flag=True)
    updates_per_sample: float = setting(0.25, "Updates for each new sample.", low=0, flag=True)
    flops_per_sample: float | None = setting(
        None, "Training FLOPs for each new sample, instead of a count of updates.", low=0, flag=True
    )
    optimizer: Literal["soap", "adam", "sgd"] = method_choice("adam", "The optimiser.")
    learning_rate: float = setting(1e-3, "The optimiser's learning rate.", low=0)
    backbone_rate: float = setting(
        1.0, "The backbone's learning rate, as a share of learning_rate.", low=0
    )
    trained_share: float = setting(
        1.0, "Share of the backbone's weights that are trained, from the top down.", low=0, high=1
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "Precision of the training step. auto is bfloat16 on a GPU that supports it, and int8 for "
        "method frozen on a CPU.",
    )
    cuda_graph: bool = setting(
        False, "Run the updates of ucl-sdp and sdp as CUDA graphs. Not yet tested on a GPU."
    )
    adjust_logits: bool = method_choice(
        False, "Correct the loss for each class's share of a batch."
    )
    average_over: int = method_choice(1, "Serve weights averaged over this many updates.", low=1)
    head: Literal["linear", "means"] = method_choice(
        "linear", "Predict with the trained head, or by the nearest class mean."
    )
    train_head: bool = setting(True, "With false the head stays random, as in SDP's released code.")


class MemorySettings(Settings):
    """Replay memory"""

    memory: int = setting(
        500,
        "Size of the replay memory, in uncompressed images. With 0 only the newest batch is kept.",
        low=0,
        flag=True,
    )
    compress_memory: bool = method_choice(False, "Compress images, to fit more of them.")
    codec: Literal["dct", "bc4"] = setting(
        "dct",
        "For compress_memory: dct fits eight times as many, and bc4 four, with sharper edges.",
    )
    short_memory: int = method_choice(
        8, "Samples in the short-term tier, which is a FIFO.", low=0, flag=True
    )
    short_share: float = method_choice(0.5, "Share of a batch from the FIFO.", low=0, high=1)
    long_policy: Literal["balanced", "greedy", "reservoir"] = method_choice(
        "reservoir", "Which samples the long-term tier keeps."
    )
    long_draw: Literal["turns", "random"] = method_choice(
        "random", "How samples are drawn from the long-term tier."
    )


class AugmentationSettings(Settings):
    """Augmentation"""

    crop: bool = setting(True, "Shift each image by up to an eighth of its side.")
    flip: bool = setting(True, "Mirror half of the images.")
    cutmix: float = setting(0.0, "Share of batches that get CutMix.", low=0, high=1)
    randaugment: int = setting(0, "RandAugment operations for each image.", low=0, high=10)
    magnitude: int = setting(9, "RandAugment's strength.", low=0, high=30)


# A dataclass lists the fields of its last base first.
class TrainingSettings(AugmentationSettings, MemorySettings, UpdateSettings, GeneralSettings):
    """What every method that learns by gradients reads."""
