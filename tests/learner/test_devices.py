"""Choosing a device, and explaining a GPU that cannot be used."""

import pytest
import torch

import onstream
import support
from onstream_core.errors import SettingError
from onstream_learner.devices import Cuda, find_device, make_cudnn_exact
from onstream_learner.hardware import has_nvidia_card
from onstream_learner.resolving import describe, resolve

UNSEEN = Cuda(
    card_present=True, built_for="13.2", visible_devices=None, capability=None, least_capability=75
)
LINE = "Learning with ucl-sdp on the CPU: preset demo, network convnet at 32 pixels."


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({}, "its driver is missing or too old for CUDA 13.2"),
        ({"built_for": None}, "this build of torch has no CUDA"),
        ({"visible_devices": ""}, "torch does not see it with CUDA_VISIBLE_DEVICES=''"),
        ({"capability": 61}, "its compute capability is 6.1, and this build of torch needs 7.5"),
    ],
)
def test_the_starting_line_says_why_a_gpu_is_unusable(facts, cause):
    cuda = UNSEEN._replace(**facts)
    line = describe(resolve({"device": "cpu", "preset": "demo"}), cuda)
    assert not cuda.usable
    assert line.startswith(f"{LINE} A GPU is present but unusable: {cause}")


@pytest.mark.parametrize("facts", [{"card_present": False}, {"capability": 75}])
def test_the_starting_line_is_short_when_there_is_no_problem(facts):
    assert describe(resolve({"device": "cpu", "preset": "demo"}), UNSEEN._replace(**facts)) == LINE


@pytest.mark.parametrize(
    ("vendor", "kind", "expected"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
    ids=["NVIDIA GPU", "NVIDIA audio", "Intel GPU"],
)
def test_a_card_is_found_without_its_driver(tmp_path, vendor, kind, expected):
    (card := tmp_path / "0000:01:00.0").mkdir()
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text(f"{kind}\n")
    assert has_nvidia_card(tmp_path) is expected
    assert not has_nvidia_card(tmp_path / "not Linux")


@pytest.fixture
def cards(monkeypatch):
    """Has torch report cards of these capabilities, or fail to start one with an error."""

    def install(*found, driver=True, targets="sm_75 sm_86 sm_90"):
        def capability(index):
            if isinstance(found[index], Exception):
                raise found[index]
            return divmod(found[index], 10)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", "13.2")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: driver)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(found))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)

    return install


@pytest.mark.parametrize(
    ("card", "driver", "cause"),
    [
        (86, False, "its driver is missing or too old for CUDA 13.2"),
        (61, True, "6.1, and this build of torch needs 7.5"),
        (120, True, "12.0, and this build of torch is too old"),
        (RuntimeError("system not yet initialized\nmore"), True, r"not yet initialized\): use cpu"),
    ],
)
def test_a_card_that_is_counted_but_unusable_is_explained(cards, card, driver, cause):
    cards(card, driver=driver)
    assert find_device("auto") == "cpu"
    with pytest.raises(SettingError, match=cause):
        find_device("cuda")


def test_each_card_is_judged_by_itself(cards):
    cards(89, 61, 120, targets="sm_75 sm_90 compute_90")
    assert [find_device(name) for name in ("auto", "cuda:2")] == ["cuda", "cuda:2"]
    for name, cause in ("cuda:1", "capability is 6.1"), ("cuda:3", "its last is cuda:2"):
        with pytest.raises(SettingError, match=cause):
            find_device(name)


def test_the_automatic_device_can_compute():
    assert torch.ones(2, device=find_device("auto")).sum().item() == 2


def test_the_service_makes_cudnn_exact_and_the_library_leaves_it_alone(learn, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "allow_tf32", True)
    monkeypatch.setattr(cudnn, "deterministic", False)
    onstream.Learner(**support.TINY).learn_one(support.pixels("red"), "red")
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)
    learn([support.END])
    assert (cudnn.allow_tf32, cudnn.deterministic) == (False, True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_resume_on_cuda_is_exact(precision):
    make_cudnn_exact()
    onstream.check_method("ucl-sdp", device="cuda", precision=precision)
