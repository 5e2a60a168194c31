"""Finds a backbone's files on the Hugging Face Hub, or in a folder. This module needs no torch."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from onstream_core.errors import SettingError
from onstream_core.networks.processor import effective, stated

CONFIG, PROCESSOR, WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
BUILT_IN = ("convnet", "resnet18", "resnet18-imagenet")  # the backbones that start untrained
# DINOv2 takes images of any size. 11 × 11 patches take half the time of its usual 16 × 16.
DINOV2_SIZE = 154
REQUIREMENT = f"a backbone must be an image model of timm or transformers, with a {WEIGHTS}"


class Blueprint(TypedDict):
    """The configuration from which a backbone can be rebuilt without its files."""

    library: str
    config: dict[str, Any]
    size: int
    mean: list[float]
    std: list[float]
    channels: NotRequired[str]  # RGB or BGR; only if its processor does more than the usual
    layers: NotRequired[list[int]]  # only for `LayerFeatures`


@cache
def describe(name: str) -> Blueprint:
    """Reads a backbone's architecture, image size and normalisation from its files."""
    folder = locate(name)
    config = _read(folder / CONFIG)
    if timm_config := config.get("pretrained_cfg"):
        arguments = {"model_name": config["architecture"], **config.get("model_args", {})}
        side, mean, std = timm_config["input_size"][-1], timm_config["mean"], timm_config["std"]
        return Blueprint(library="timm", config=arguments, size=side, mean=mean, std=std)
    processor = _read(folder / PROCESSOR)
    cropped = processor.get("do_center_crop", True) and processor.get("crop_size")
    size = cropped or processor.get("size") or 224
    normalisation = effective(processor, config.get("model_type", ""))
    blueprint = Blueprint(
        library="transformers",
        config={key: value for key, value in config.items() if "label" not in key},
        size=min(filter(None, size.values())) if isinstance(size, dict) else size,
        mean=normalisation.mean,
        std=normalisation.std,
    )
    if normalisation != stated(processor):
        blueprint["channels"] = "BGR" if normalisation.is_bgr else "RGB"
    return blueprint


def is_dinov2(blueprint: Blueprint) -> bool:
    return blueprint["config"].get("model_type") in ("dinov2", "dinov2_with_registers")


def quick_size(blueprint: Blueprint) -> int:
    """The size for pooled features. Most backbones need the one that they were trained at."""
    return min(DINOV2_SIZE, blueprint["size"]) if is_dinov2(blueprint) else blueprint["size"]


def weights_sha256(name: str) -> str:
    """Hashes the file of a backbone's weights, which is quicker than loading them."""
    try:
        with (locate(name) / WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise damaged_weights(name) from error


def source_sha256(name: str) -> str:
    """Identifies the features: the weights, and any unusual treatment of the pixels."""
    blueprint, weights = describe(name), weights_sha256(name)
    if "channels" not in blueprint:
        return weights
    source = json.dumps([weights, blueprint["channels"], blueprint["mean"], blueprint["std"]])
    return hashlib.sha256(source.encode()).hexdigest()


@cache
def locate(name: str) -> Path:
    """Returns the folder of a backbone's files. Only those missing from the cache are fetched."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise SettingError(f"the backbone's folder {name} does not exist")
    repository = name if "/" in name else _timm_repository(name)
    # The small files come first, so that no weights are fetched for a model that is of no use.
    config = _fetch(repository, CONFIG, _cached_revision(repository))
    revision = config.parent.name
    if not _read(config).get("pretrained_cfg"):  # A timm model has its preprocessing in CONFIG.
        _fetch(repository, PROCESSOR, revision)
    return _fetch(repository, WEIGHTS, revision).parent


def wrong_size(name: str, size: int) -> SettingError:
    return SettingError(f"{name} cannot take images of {size} pixels: leave out image_size")


def damaged_weights(name: str) -> SettingError:
    return SettingError(f"{locate(name) / WEIGHTS} is missing or damaged: fetch it again")


def _cached_revision(repository: str) -> str | None:
    """Returns the commit of the cached weights, so that a newer one does not fetch them again."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # `_fetch` reports an invalid name.
        if isinstance(weights := try_to_load_from_cache(repository, WEIGHTS), str):
            return Path(weights).parent.name
    return None


def _fetch(repository: str, file: str, revision: str | None) -> Path:
    """The Hub's client makes no request for a file that it has cached under a commit's hash."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except RemoteEntryNotFoundError:
        raise SettingError(f"the backbone {repository} has no {file}: {REQUIREMENT}") from None
    except Exception as error:  # The Hub's client and its HTTP library raise many types.
        raise SettingError(
            f"the backbone {repository} is not cached in full, and the download of {file} failed "
            f"({type(error).__name__}): check its name and the network, "
            "fetch it elsewhere and give --preset pretrained --backbone FOLDER, "
            "or train a small network from scratch with --preset cpu"
        ) from error


def _read(file: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise SettingError(f"{file} is missing or damaged: {REQUIREMENT}") from None
    return content


def _timm_repository(name: str) -> str:
    if "." in name:
        return f"timm/{name}"
    config = import_timm().get_pretrained_cfg(name)
    if not (config and config.hf_hub_id):
        raise SettingError(
            f"unknown backbone {name!r}: use convnet, resnet18, resnet18-imagenet, a timm name, "
            "a Hugging Face name such as facebook/dinov2-small, or a folder"
        )
    return str(config.hf_hub_id)


def import_timm() -> Any:
    try:
        import timm
    except ImportError:
        raise SettingError(
            "this backbone needs timm, which is not installed: check its name, or pip install timm"
        ) from None
    return timm
