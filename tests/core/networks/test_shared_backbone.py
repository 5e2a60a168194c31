import pytest
from huggingface_hub import constants

from onstream_core.errors import StateError
from onstream_core.networks.int8 import int8_backbone
from onstream_core.networks.onnx_model import OnnxBackbone, shared_backbone


def test_the_classifiers_of_a_process_use_one_backbone(vit):
    backbone = int8_backbone(vit, 8)
    assert int8_backbone(vit, 8) is shared_backbone(backbone.file) is backbone


def test_a_released_file_is_read_again_and_checked(vit):
    file = int8_backbone(vit, 8).file
    backbone, stored = OnnxBackbone(file), [file]
    backbone.release_file(lambda: stored[0])
    assert backbone.file == file
    stored[0] = file[:-1]
    with pytest.raises(StateError, match="has changed"):
        _ = backbone.file


def test_a_running_process_outlives_the_loss_of_its_cached_file(dinov2, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    backbone = int8_backbone(dinov2, 12)
    (cached,) = tmp_path.rglob("*.onnx")
    file = cached.read_bytes()
    cached.unlink()
    assert backbone.file == file
    cached.write_bytes(b"cut")
    assert int8_backbone(dinov2, 12) is backbone
    assert cached.read_bytes() == file
