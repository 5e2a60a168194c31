import pytest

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
