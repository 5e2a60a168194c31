"""Loads a timm or transformers backbone into torch."""

from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from onstream_core.errors import SettingError
from onstream_core.networks.hub import (
    WEIGHTS,
    Blueprint,
    damaged_weights,
    describe,
    import_timm,
    locate,
)

MEAN, STD = 0.5, 0.25  # with which every network's input is normalised


class Pretrained(nn.Module):
    """A backbone that maps images to features, applying the model's own normalisation."""

    scale: Tensor
    shift: Tensor

    def __init__(self, blueprint: Blueprint, body: nn.Module | None = None) -> None:
        """Builds a network with random weights if no `body` is given."""
        super().__init__()
        self.blueprint, self.body = blueprint, _untrained(blueprint) if body is None else body
        mean, std = (torch.tensor(x).view(-1, 1, 1) for x in (blueprint["mean"], blueprint["std"]))
        self.register_buffer("scale", STD / std)
        self.register_buffer("shift", (MEAN - mean) / std)
        self.train()

    @classmethod
    def load(cls, name: str) -> Self:
        folder, blueprint = locate(name), describe(name)
        body = _untrained(blueprint)  # This also checks that the library knows the model.
        try:
            if blueprint["library"] == "timm":
                weights = safetensors.torch.load_file(folder / WEIGHTS)
                missing = body.load_state_dict(weights, strict=False).missing_keys
            else:
                body, report = _transformers().AutoModelForImageClassification.from_pretrained(
                    folder,
                    config=_config(blueprint),
                    dtype=torch.float32,
                    use_safetensors=True,
                    output_loading_info=True,
                )
                missing = report["missing_keys"]
        except (OSError, RuntimeError, safetensors.SafetensorError) as error:
            raise damaged_weights(name) from error
        if missing:
            raise SettingError(f"{name} has no weights for {min(missing)}: use another backbone")
        if blueprint.get("channels") == "BGR":
            _take_rgb(body)
        return cls(blueprint, body)

    def train(self, mode: bool = True) -> Self:
        """Switches only BatchNorm. Dropout stays off, since no checkpoint holds its generator."""
        super().train(False)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.training = mode
        return self

    def forward(self, images: Tensor) -> Tensor:
        output = self.body(images * self.scale + self.shift)
        features: Tensor = output if isinstance(output, Tensor) else output.logits
        return features


def _take_rgb(body: nn.Module) -> None:
    """Reverses the first convolution's inputs, so that the weights carry the channels' order."""
    first = next(module for module in body.modules() if isinstance(module, nn.Conv2d))
    first.weight = nn.Parameter(first.weight.detach().flip(1))


def _untrained(blueprint: Blueprint) -> nn.Module:
    """Builds the network without its classifier, so that it outputs features."""
    try:
        if blueprint["library"] == "timm":
            body = import_timm().create_model(**blueprint["config"] | {"num_classes": 0})
        else:
            kind = _transformers().AutoModelForImageClassification
            body = kind.from_config(_config(blueprint), dtype=torch.float32)
    except SettingError:
        raise
    except (ValueError, RuntimeError, TypeError) as error:
        raise SettingError(
            f"the backbone is not an image classifier that this {blueprint['library']} knows: "
            "use another, or upgrade that library"
        ) from error
    assert isinstance(body, nn.Module)
    return body


def _config(blueprint: Blueprint) -> Any:
    return _transformers().AutoConfig.for_model(**blueprint["config"], num_labels=0)


def _transformers() -> Any:
    import transformers

    # Otherwise transformers lists the unused weights of the classifier at every load.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
