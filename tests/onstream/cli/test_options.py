"""A command has the flags that it uses, and ignores the other settings of a shared file."""

import re

import pytest
from click.testing import CliRunner

from onstream.cli.main import cli
from support import ROOT

ALL_SERVICES = "demo up"
EXPERIMENTS = "run compare reproduce"
COMMANDS_OF = {
    "--rate --loop --watch --resend": f"{ALL_SERVICES} produce",
    "--holdout --skip-gap --unattended --max-accuracy-drop": f"{ALL_SERVICES} learn",
    "--allowed-labels": f"{ALL_SERVICES} {EXPERIMENTS} learn serve join relabel merge unmerge",
    "--snapshots": f"{ALL_SERVICES} learn serve predict report export backup",
    "--library": f"{ALL_SERVICES} learn serve export predict report backup repair "
    "relabel remove merge unmerge retire",
    "--target-precision": f"{ALL_SERVICES} serve predict report",
    "--max-miss": f"{ALL_SERVICES} serve predict report export",
    "--state --bus": " ".join(cli.commands.keys() - {"topics", "bench", *EXPERIMENTS.split()}),
}


def flags_of(name):
    return {flag for option in cli.commands[name].params for flag in option.opts}


@pytest.mark.parametrize("flags", COMMANDS_OF)
def test_a_flag_is_on_the_commands_that_use_it(flags):
    for flag in flags.split():
        found = {name for name in cli.commands if flag in flags_of(name)}
        assert found == set(COMMANDS_OF[flags].split())


@pytest.mark.parametrize("command", ["pin 1", "topics", "report", "run", "produce"])
def test_every_command_takes_a_shared_file_and_variables(command, tmp_path):
    (file := tmp_path / "all.toml").write_text('rate = 5\nallowed_labels = ["a"]\nlibrary = "off"')
    variables = {"ONSTREAM_SNAPSHOTS": "models", "ONSTREAM_HOLDOUT": "0.2"}
    arguments = [*command.split(), "--config", str(file), "--print-config"]
    assert CliRunner().invoke(cli, arguments, env=variables, catch_exceptions=False).exit_code == 0


def test_the_docs_give_each_command_only_its_own_flags():
    pages = ROOT / "README.md", *(ROOT / "docs").rglob("*.md")
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages).replace("\\\n", " ")
    lines = re.findall(rf"(?:`|\bonstream )({'|'.join(cli.commands)}) ([^`\n#|&;]*)", text)
    shown = {(name, flag) for name, rest in lines for flag in re.findall(r"(?<!\S)--[\w-]+", rest)}
    assert ("up", "--data") in shown
    assert not {(name, flag) for name, flag in shown if flag not in {*flags_of(name), "--help"}}
