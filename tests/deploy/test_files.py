"""The Compose files, the Dockerfile, the pinned versions and the alert rules, without a stack."""

import os
import re
import subprocess

import pytest

import constraints
import support
from onstream_learner.config.presets import PRESETS
from stack import compose_config, instructions

pytestmark = pytest.mark.stack

DEPLOY = support.ROOT / "deploy"


def test_every_service_is_pinned_restarts_and_listens_on_loopback_only():
    services = compose_config()
    ours = {"producer", "learner", "api", "join"}
    assert services.keys() == ours | {"kafka", "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert "build" not in service or service["pull_policy"] == "build"
        assert service["restart"] == "unless-stopped"
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        assert all("healthcheck" in services[other] for other in service.get("depends_on", {}))
        for mount in service.get("volumes", []):
            assert mount["type"] != "bind" or (support.ROOT / mount["source"]).exists()


def test_the_api_has_no_token_unless_the_user_gives_one():
    for given, token in ("", "off"), ("mine", "mine"):
        assert compose_config(ONSTREAM_TOKEN=given)["api"]["environment"]["ONSTREAM_TOKEN"] == token


def test_the_image_s_user_is_not_root_and_owns_the_folders_that_it_writes():
    assert instructions("USER") == ["1000"]
    owned = re.search(r"install -d -o onstream (.*)", (support.ROOT / "Dockerfile").read_text())[1]
    ours = [service for service in compose_config().values() if "build" in service]
    written = {m["target"] for s in ours for m in s.get("volumes", []) if m["type"] == "volume"}
    assert written == set(owned.split())


@pytest.mark.parametrize("name", ["producer", "learner"])
def test_state_and_downloads_are_kept_in_volumes(name):
    service = compose_config()[name]
    volumes = {mount["target"] for mount in service["volumes"] if mount["type"] == "volume"}
    assert {service["environment"][key] for key in ("ONSTREAM_STATE", "HF_HOME")} <= volumes


def test_no_service_reaches_another_through_a_proxy():
    for name, service in compose_config(NO_PROXY="mirror.test").items():
        for spelling in ("NO_PROXY", "no_proxy") if name != "kafka" else ():
            hosts = service["environment"][spelling].split(",")
            assert {"api", "prometheus", "mirror.test"} <= {*hosts}


@pytest.mark.parametrize("files", [(), ("docker-compose.gpu.yml",)])
def test_the_preset_is_the_user_s_and_nothing_overrides_it(files):
    environment = compose_config(*files, ONSTREAM_PRESET="pretrained")["learner"]["environment"]
    assert environment["ONSTREAM_PRESET"] == "pretrained"
    tuning = {f"ONSTREAM_{name.upper()}" for preset in PRESETS.values() for name in preset.common}
    assert not tuning & environment.keys()


def test_the_second_file_gives_the_learner_alone_a_gpu():
    plain, with_gpu = compose_config(), compose_config("docker-compose.gpu.yml")
    learner = with_gpu.pop("learner")
    assert learner["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert learner["environment"]["ONSTREAM_DEVICE"] == "cuda"
    assert "deploy" not in plain.pop("learner")
    assert with_gpu == plain


def test_the_services_are_told_of_the_same_data_and_only_the_producer_sees_a_camera_s_url():
    camera = "rtsp://a:$b c@127.0.0.1"
    services = compose_config(ONSTREAM_DATA="./photos", ONSTREAM_CAMERA=camera)
    for name in "producer", "learner", "api", "join":
        environment = services[name]["environment"]
        assert (environment["ONSTREAM_DATA"], environment["HAS_CAMERA"]) == ("./photos", "yes")
        assert (camera in environment.values()) == (name == "producer")
        targets = [mount["target"] for mount in services[name]["volumes"]]
        assert environment["OWNER_FILE"].rpartition("/")[0] in targets


def data_mounts(data):
    services = compose_config(ONSTREAM_DATA=data)
    binds, learner_s = (
        [mount for mount in services[name]["volumes"] if mount["type"] == "bind"]
        for name in ("producer", "learner")
    )
    assert binds == learner_s
    return binds, services["producer"]["environment"]["MOUNTED_AT"]


@pytest.mark.parametrize("name", ["demo", "cifar10", "cifar100", "none"])
def test_a_named_data_set_needs_no_folder(name):
    assert data_mounts(name)[0] == []


@pytest.mark.parametrize("path", ["photos", "./my data/", "./cifar10", "../../a", "/srv/a", "."])
def test_a_folder_is_mounted_read_only_where_the_producer_looks_and_is_never_created(path):
    (mount,), looked_at = data_mounts(path)
    assert mount["source"] == os.path.normpath(support.ROOT / path)
    assert os.path.normpath(mount["target"]) == os.path.normpath(looked_at)
    assert mount["read_only"]
    assert mount["bind"].get("create_host_path") is False


@pytest.mark.parametrize("platform", [constraints.X86, constraints.ARM])
def test_the_pinned_versions_are_complete_and_have_wheels(platform):
    """Faust has no wheel for ARM, and builds there as pure Python."""
    wheels = "--only-binary=:all:", "--no-binary=faust-streaming"
    versions = constraints.resolve(platform, "--constraints=constraints.txt", *wheels)
    pinned = (support.ROOT / "constraints.txt").read_text().splitlines()
    loose = [name for name, version in versions.items() if f"{name}=={version}" not in pinned]
    assert "torch" in loose
    assert [n for n in loose if not constraints.CHOSEN_BY_TORCH_BUILD.fullmatch(n)] == [], (
        "run `make constraints`"
    )


@pytest.mark.parametrize("platform", [constraints.X86, constraints.ARM])
def test_the_slim_image_has_only_pinned_wheels(platform):
    options = "--constraints=constraints.txt", "--only-binary=:all:"
    versions = constraints.resolve(platform, *options, package="deploy/slim")
    pinned = (support.ROOT / "constraints.txt").read_text().splitlines()
    assert "onnxruntime" in versions
    assert {f"{name}=={version}" for name, version in versions.items()} <= {*pinned}


def test_the_alert_rules_pass_their_tests():
    tests = DEPLOY / "prometheus" / "alerts.test.yml"
    subprocess.run(["promtool", "test", "rules", tests], check=True)
    for name in re.findall(r"alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yml").read_text()):
        assert name in tests.read_text()
