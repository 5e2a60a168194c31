"""A backbone gets the input that transformers' own image processor would give it."""

import json
import shutil

import numpy as np
import pytest
import torch

import support
from backbones import MEAN, STD
from onstream_core.errors import StateError
from onstream_core.networks import hub, processor
from onstream_core.networks.classifier import Classifier
from onstream_core.networks.pretrained import Pretrained
from onstream_core.networks.torch_model import Preprocessing

SIDE = 32
GIVEN = {"image_mean": MEAN, "image_std": STD}
TINY = {
    "MobileViT": {"hidden_sizes": [4] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 1},
    "EfficientNet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "ResNet": {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]},
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    """Returns a function that gives a new folder of a model, with these processor's options."""
    import transformers

    originals = {}

    def write(kind, **options):
        if kind not in originals:
            torch.manual_seed(0)
            config = getattr(transformers, f"{kind}Config")(**TINY[kind])
            network = transformers.AutoModelForImageClassification.from_config(config)
            for module in network.modules():  # Otherwise the signal dies out on its way.
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.reset_parameters()
                    module.momentum = 1.0
                elif isinstance(module, torch.nn.Conv2d):
                    module.reset_parameters()
            network.train()(torch.rand(16, 3, SIDE, SIDE))
            originals[kind] = tmp_path_factory.mktemp(kind)
            network.save_pretrained(originals[kind])
        folder = shutil.copytree(originals[kind], tmp_path_factory.mktemp(kind) / "model")
        sizes = {"size": {"height": SIDE, "width": SIDE}, "do_resize": False}
        (folder / hub.PROCESSOR).write_text(json.dumps(sizes | {"do_center_crop": False} | options))
        return str(folder)

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("MobileViT", {"feature_extractor_type": "MobileViTFeatureExtractor"}),
        ("MobileViT", {"do_flip_channel_order": True, **GIVEN}),
        ("MobileViT", {"do_flip_channel_order": False}),
        ("EfficientNet", {}),
        ("EfficientNet", GIVEN),
        ("EfficientNet", {"include_top": False, **GIVEN}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, **GIVEN}),
        ("EfficientNet", {"do_normalize": False, **GIVEN}),
        ("EfficientNet", {"do_rescale": False, "rescale_offset": True, "image_std": [16.0] * 3}),
        ("ResNet", {"rescale_factor": 1 / 127.5, **GIVEN}),
        ("ResNet", {"do_rescale": False, "image_mean": [120.0] * 3, "image_std": [60.0] * 3}),
        ("ResNet", {"include_top": True, "do_flip_channel_order": True, **GIVEN}),
    ],
)
def test_the_features_are_those_that_transformers_gives(write, kind, options):
    import transformers

    folder = write(kind, **options)
    image = np.random.default_rng(0).integers(0, (256, 160, 60), (SIDE, SIDE, 3), np.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
    reference = transformers.AutoModel.from_pretrained(folder).eval()
    expected, mirrored = (
        reference(pixels).pooler_output.flatten(1)
        for pixels in (inputs.pixel_values, inputs.pixel_values.flip(1))
    )
    loaded = Pretrained.load(folder)
    rebuilt = Classifier.untrained(folder, 1, blueprint=loaded.blueprint).backbone  # as a snapshot
    rebuilt.load_state_dict(loaded.state_dict())
    features = rebuilt.eval()(Preprocessing(SIDE)(torch.tensor(image[None]).float()))
    assert (features - expected).norm() < 0.01 * (mirrored - expected).norm()


def test_a_usual_backbone_keeps_its_blueprint_and_its_hash(write):
    folder = write("ResNet", do_rescale=True, rescale_factor=0.00392156862745098, **GIVEN)
    blueprint = hub.describe(folder)
    assert [*blueprint.items()][2:] == [("size", SIDE), ("mean", MEAN), ("std", STD)]
    assert hub.source_sha256(folder) == hub.weights_sha256(folder)


def old_and_new(folder, monkeypatch, **values):
    """A learner that has learned with the options ignored, and a new one."""
    values |= {"backbone": folder, "image_size": SIDE, "holdout": 0, "precision": "float32"}
    with monkeypatch.context() as patch:
        patch.setattr(hub, "effective", lambda options, _: processor.stated(options))
        old = support.learner(support.records(4), **values)
    hub.describe.cache_clear()
    return old, support.learner(**values)


OPTIONS = [{"image_processor_type": f"{kind}ImageProcessor"} for kind in [*TINY][:2]]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("features", [{}, {"features": "last"}])
def test_frozen_features_are_not_mixed_with_older_ones(write, monkeypatch, options, features):
    old, new = old_and_new(write("ResNet", **options), monkeypatch, method="frozen", **features)
    with pytest.raises(StateError, match="--relearn"):
        new.restore(old.state(), old.scoreboard.held_out.state())


@pytest.mark.parametrize("options", OPTIONS)
def test_a_trained_backbone_goes_on_as_it_was(write, monkeypatch, options):
    old, new = old_and_new(write("ResNet", **options), monkeypatch)
    new.restore(old.state(), old.scoreboard.held_out.state())
    image = support.pixels("red", side=SIDE)[None]
    assert new.model().predict(image) == pytest.approx(old.model().predict(image), abs=1e-6)
