import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from onstream import config
from onstream.cli.main import cli
from onstream_core.bus import KafkaSettings
from onstream_core.config.settings import declarations, hide_secrets, spelling
from onstream_core.errors import SettingError
from onstream_learner.config.settings import LearnerSettings
from onstream_learner.resolving import resolve


def gather(flags=None, assignments=(), environ=None, file=None):
    return config.gather(flags or {}, assignments, environ or {}, file)


def test_flags_beat_variables_which_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text("preset = 'gpu'\nmemory = 1\nseed = 1\nmu = 100\nbatch-size = 2")
    environ = {
        "ONSTREAM_MEMORY": "2",
        "ONSTREAM_SEED": "2",
        "ONSTREAM_BATCH_SIZE": "3",
        "HOME": "x",
    }
    found = resolve(gather({"memory": "3", "mu": None}, ["batch_size=4"], environ, file))
    assert (found.memory, found.batch_size, found.seed, found.mu) == (3, 4, 2, 100)
    assert found.backbone == "resnet18"


def test_a_method_fills_in_only_what_the_user_left_open():
    er = resolve({"method": "er", "batch_size": 32, "adjust_logits": True})
    assert (er.short_memory, er.long_policy, er.adjust_logits) == (16, "reservoir", True)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("sigma=.5", 0.5),
        ("memory = 10_000", 10_000),
        ("memory=1e3", 1000),
        ("Flip=False", False),
        ("data=007", "007"),
        ("data=a=b", "a=b"),
    ],
)
def test_values_as_people_type_them(assignment, expected):
    assert [*gather(assignments=[assignment]).values()] == [expected]


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ("memroy=5", "did you mean 'memory'"),
        ("memory", "key=value"),
        ("memory=-1", "memory must be a whole number from 0 up, not '-1'"),
        ("memory=1.5", "whole number"),
        ("sigma=0,5", "must be a number"),
        ("sigma=nan", "must be a number"),
        ("rate=inf", "must be a number"),
        ("optimizer=muon", "one of soap, adam, sgd"),
        ("flip=maybe", "true or false"),
    ],
)
def test_bad_values_name_the_setting(assignment, reason):
    with pytest.raises(SettingError, match=reason):
        gather(assignments=[assignment])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('["glass"]', ("glass",)),
        (' [ "a, b", "caf\\u00e9 \\ud83d\\ude00" ] ', ("a, b", "café 😀")),
        ("['glass', 'a\\b',]", ("glass", "a\\b")),
        ("'glass', 'paper'", ("glass", "paper")),
        ("('glass', 'paper')", ("glass", "paper")),
        ("[0, 1]", ("0", "1")),
        ('["[none]"]', ("[none]",)),
        ('glass, "a, b"', ("glass", "a, b")),
        ("[old] glass", ("[old] glass",)),
    ],
)
def test_a_list_as_people_type_it(text, expected):
    assert gather(assignments=[f"allowed_labels={text}"]) == {"allowed_labels": expected}
    assert gather(environ={"ONSTREAM_ALLOWED_HOSTS": text}) == {"allowed_hosts": expected}


@pytest.mark.parametrize("name", ["camera", "webhook", "frame_crop"])
def test_a_setting_that_can_be_repeated_takes_a_list(name):
    assert gather(assignments=[f'{name}=["a", "b"]']) == {name: ["a", "b"]}
    assert gather({name: ('["a", "b"]', "[2024] c.mp4")}) == {name: ["a", "b", "[2024] c.mp4"]}


@pytest.mark.parametrize("text", ["[glass,paper]", '["glass" "paper"]', "[[1]]", "[true]"])
def test_a_list_that_has_lost_its_quotes_is_refused(text):
    with pytest.raises(SettingError, match="allowed_labels looks like a list"):
        gather(assignments=[f"allowed_labels={text}"])


@pytest.mark.parametrize(
    "name",
    ["state", "bus", "snapshots", "library", "library_images", "data", "host", "mqtt_ca_file"],
)
def test_an_empty_setting_is_refused(tmp_path, name):
    (file := tmp_path / "config.toml").write_text(f'{name} = ""')
    for given in {"file": file}, {"flags": {name: " "}}, {"assignments": [f'{name}=""']}:
        with pytest.raises(SettingError, match=f"{name} is empty"):
            gather(**given)


@pytest.mark.parametrize(
    "arguments",
    [["export", "--samples"], ["run", "--out"], ["backup"], ["up", "--config"]],
    ids=str,
)
def test_an_empty_path_is_not_the_working_folder(arguments):
    result = CliRunner().invoke(cli, [*arguments, ""])
    assert (result.exit_code, "it is empty" in result.output) == (2, True)


def test_settings_are_checked_on_construction_and_together():
    with pytest.raises(SettingError, match="batch_size"):
        LearnerSettings(batch_size=1)
    with pytest.raises(SettingError, match="part of memory"):
        resolve({"memory": 10, "short_memory": 81, "device": "cpu"})
    with pytest.raises(SettingError, match="no device cuda:99"):
        resolve({"device": "cuda:99"})


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    file = tmp_path / "config.toml"
    file.write_bytes("data = 'café'\r\nmemory = 7\r\n".encode("utf-8-sig"))
    assert gather(file=file) == {"data": "café", "memory": 7}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("memory = 7".encode("utf-16"), "save it as UTF-8"),
        (b"\nmethod = sdp", "line 2"),
        (b"[learner]\nmemory = 7", "top level"),
        (b"batch-size = 4\nbatch_size = 8", "twice"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, reason):
    (tmp_path / "config.toml").write_bytes(content)
    with pytest.raises(SettingError, match=reason):
        gather(file=tmp_path / "config.toml")


def test_the_printed_config_reads_back(tmp_path):
    printed = config.as_toml(config.GROUPS, {"method": "er", "data": 'C:\\a "b" é'})
    (tmp_path / "config.toml").write_text(printed, encoding="utf-8")
    assert config.as_toml(config.GROUPS, gather(file=tmp_path / "config.toml")) == printed
    assert tomllib.loads(printed)["long_policy"] == "reservoir"
    assert all(spelling(name) in printed for name in config.DECLARED)


def test_a_file_that_would_undo_another_method_is_pointed_out(tmp_path, caplog):
    (tmp_path / "all.toml").write_text(config.as_toml(config.GROUPS, {}), encoding="utf-8")
    gather({"method": "ucl-sdp"}, file=tmp_path / "all.toml")
    assert not caplog.text
    gather({"method": "er"}, file=tmp_path / "all.toml")
    assert "still sets optimizer, adjust_logits" in caplog.text


def test_kafka_s_settings_form_a_table_and_secrets_are_never_shown(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(
        "snapshots = 'ftp://me:hunter2@host/x?key=hunter2'\n[kafka]\nusername = 'a'\ngroup = 'a'"
    )
    values = gather({}, ["kafka.group=b"], {"ONSTREAM_KAFKA_PASSWORD": "hunter2"}, file)
    kafka = KafkaSettings.pick(values)
    assert (kafka.kafka_username, kafka.kafka_group, kafka.kafka_password) == ("a", "b", "hunter2")
    assert "hunter2" not in config.as_toml(config.GROUPS, values) + repr(kafka)
    with pytest.raises(SettingError, match="SASL_SSL or SASL_PLAINTEXT"):
        kafka.connection()
    file.write_text("kafka.password = 12345")
    with pytest.raises(SettingError, match=r"^kafka.password must be text \(in"):
        gather(file=file)


def test_a_url_is_shown_without_its_login_or_query():
    assert hide_secrets("ftp://me:a@b@host/x?sig=c") == "ftp://***@host/x?***"
    assert hide_secrets("what?/me@home") == "what?/me@home"


def test_an_unknown_method_suggests_the_nearest():
    with pytest.raises(SettingError, match=r"did you mean 'der\+\+'"):
        resolve({"method": "DERPP"})


def test_initials_suggest_the_whole_name():
    with pytest.raises(SettingError, match="did you mean 'learning_rate'"):
        config.gather({}, ["lr=1"], {}, None)


def kubernetes_variables(service, protocol="tcp"):
    """The variables that every pod gets for a service with one port, which is named http."""
    url, port = f"{protocol}://10.0.0.7:8000", f"{service}_PORT_8000_{protocol.upper()}"
    return {
        f"{service}_SERVICE_HOST": "10.0.0.7",
        f"{service}_SERVICE_PORT": "8000",
        f"{service}_SERVICE_PORT_HTTP": "8000",
        f"{service}_PORT": url,
        port: url,
        f"{port}_PROTO": protocol,
        f"{port}_PORT": "8000",
        f"{port}_ADDR": "10.0.0.7",
    }


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
@pytest.mark.parametrize("service", ["ONSTREAM", "ONSTREAM_API", "ONSTREAM_KAFKA_0"])
def test_the_variables_of_a_kubernetes_service_are_ignored(service, protocol):
    environ = kubernetes_variables(service, protocol) | {"ONSTREAM_MEMORY": "7"}
    assert gather(environ=environ) == {"memory": 7}


def test_beside_kubernetes_variables_a_real_port_counts_and_a_typo_is_an_error():
    environ = kubernetes_variables("ONSTREAM")
    assert gather(environ=environ | {"ONSTREAM_PORT": "9000"}) == {"port": 9000}
    for name, value, reason in (
        ("ONSTREAM_MEMROY", "7", "did you mean 'memory'"),
        ("ONSTREAM_API_PORT", "9000", "did you mean 'port'"),
        ("ONSTREAM_PORT", "http://localhost:9000", "port must be a whole number"),
    ):
        with pytest.raises(SettingError, match=reason):
            gather(environ=environ | {name: value})


def test_every_method_s_settings_are_parsed_without_torch():
    code = (
        "import sys; from onstream import config;"
        "config.gather({'method': 'er'}, ['mu=9', 'der_alpha=1'], {}, None);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_name_that_two_groups_declare_has_one_type():
    for group in config.GROUPS:
        for name, declaration in declarations(group).items():
            assert declaration.type == config.DECLARED[name].type, name
