"""A frozen backbone in ONNX Runtime and in torch, from the log to the API."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

import support
from onstream_core.errors import SettingError
from onstream_core.networks import int8
from onstream_core.snapshots.archive import DamagedError
from onstream_core.snapshots.store import SnapshotStore
from onstream_core.wire.messages import Announcement
from onstream_core.wire.records import Sample
from onstream_learner.resolving import resolve
from onstream_learner.training import encoders, torch_encoder

FROZEN = {"method": "frozen", "holdout": 0}
GREY = np.full((8, 8, 3), 90, np.uint8)
IMAGES = np.stack([*(support.pixels(colour, 999) for colour in support.COLOURS), GREY])
SERVE = """
import sys, numpy, onstream.cli.main, onstream_api.service
from onstream_core.config.storage import Storage
from onstream_core.snapshots.store import SnapshotStore
store = SnapshotStore(Storage(state=sys.argv[1]))
store.load_version(store.versions()[-1]).model.predict(numpy.zeros((2, 8, 8, 3), "uint8"))
assert "torch" not in sys.modules
"""


def encoder(backbone, **values):
    return encoders.build_encoder(
        resolve(FROZEN | {"backbone": backbone, "device": "cpu"} | values)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_int8_features_are_close_to_torch_s_and_ignore_the_batch(kind, request):
    backbone = request.getfixturevalue(kind)
    quantised, exact = (encoder(backbone, image_size=8, precision=p) for p in ("auto", "float32"))
    assert (type(quantised), quantised.widths) == (encoders.OnnxEncoder, exact.widths)
    for image, features in zip(IMAGES, quantised(IMAGES)[0], strict=True):
        np.testing.assert_array_equal(features, quantised(image[None])[0][0])
        assert features == pytest.approx(exact(image[None])[0][0], abs=0.03)


@pytest.mark.slow
def test_a_conversion_is_cached_and_repeated_if_the_cache_is_damaged(vit, monkeypatch):
    file, conversions = encoder(vit).backbone.file, []
    monkeypatch.setattr(int8, "_convert", lambda *_, patches: conversions.append(1) or file)
    assert (encoder(vit).backbone.file, conversions) == (file, [])
    (cached,) = (p for p in Path(constants.HF_ASSETS_CACHE).glob("*/*") if p.read_bytes() == file)
    cached.write_bytes(file[:1000])
    assert (encoder(vit).backbone.file, cached.read_bytes(), conversions) == (file, file, [1])


def test_a_backbone_that_cannot_be_converted_is_served_by_torch(
    vit, learn, bus, storage, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(int8, "_convert", lambda *_, patches: b"not ONNX")
    folder = shutil.copytree(vit, tmp_path / "vit")
    result = learn(support.stream(), backbone=str(folder), **FROZEN)
    shutil.rmtree(folder)
    model = SnapshotStore(storage).load(bus.latest(Announcement)).model
    assert (model.runtime, model.weights_sha256()) == ("torch", result["weights_sha256"])
    assert model.predict(IMAGES[:3]).argmax(1).tolist() == [0, 1, 2]
    assert "so it runs in torch" in caplog.text


@pytest.mark.slow
def test_encoding_ahead_on_several_threads_changes_no_weight_and_wastes_no_pass(
    vit, learn, monkeypatch
):
    stream = [*support.records(30), Sample("bad", b"junk", "red").record(), support.END]
    inline, threads = support.learner(stream[:30], backbone=vit, **FROZEN), []
    encode = encoders.OnnxEncoder.__call__

    def spy(self, pixels):
        threads.append(threading.current_thread())
        return encode(self, pixels)

    monkeypatch.setattr(encoders.OnnxEncoder, "__call__", spy)
    for _ in range(2):  # The second time, every id is a repeat.
        result = learn(stream, backbone=vit, threads=3, **FROZEN)
    assert (result["weights_sha256"], result["samples_rejected"]) == (support.weights(inline), 2)
    assert len(threads) == 30
    assert threading.current_thread() not in threads


def test_a_padded_batch_gives_each_image_the_same_features_in_any_company(vit):
    """As on a GPU."""
    batched = encoder(vit, precision="float32")
    batched.batch_size = torch_encoder.GPU_BATCH
    np.testing.assert_array_equal(batched(IMAGES)[0][0], batched(IMAGES[:1])[0][0])


@pytest.mark.slow
@pytest.mark.processes
def test_the_learner_s_own_file_is_served_without_torch(vit, learn, bus, storage):
    learn(support.stream(), backbone=vit, **FROZEN)
    learner = support.learner(support.stream(), backbone=vit, **support.OFTEN | FROZEN)
    served = SnapshotStore(storage).load(bus.latest(Announcement)).model
    np.testing.assert_array_equal(served.predict(IMAGES), learner.model().predict(IMAGES))
    features = served.run(IMAGES).features.astype(np.float16)
    np.testing.assert_array_equal(features[0], learner.method.encode(IMAGES[0]))
    subprocess.run([sys.executable, "-c", SERVE, storage.state], check=True)

    (file,) = storage.state_folder.glob("snapshots/*/backbones/*.onnx")
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(DamagedError, match=f"{file.name} .* is damaged"):
        SnapshotStore(storage).load(bus.latest(Announcement))


def test_inner_layers_need_a_pretrained_backbone():
    with pytest.raises(SettingError, match="needs a pretrained backbone"):
        encoder("convnet", features="layers")
