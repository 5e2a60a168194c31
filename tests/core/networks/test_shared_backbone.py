from onstream_core.networks.int8 import int8_backbone
from onstream_core.networks.onnx_model import shared_backbone


def test_the_classifiers_of_a_process_use_one_backbone(vit):
    backbone = int8_backbone(vit, 8)
    assert int8_backbone(vit, 8) is shared_backbone(backbone.file) is backbone
