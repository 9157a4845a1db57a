"""`./run`, in a copy of the project whose environment's Python only logs how it is called."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
FROM_PIP = {"chardet", "huggingface_hub", "safetensors", "tokenizers", "transformers"}


@pytest.fixture
def run(tmp_path):
    for name in ("run", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$@"\n[ "$3" != install ] || [ ! -e broken ]\n')
    python.chmod(0o755)
    return lambda *arguments: subprocess.run(
        [sys.executable, tmp_path / "run", *arguments], capture_output=True, text=True
    )


def test_it_installs_only_when_stale_and_keeps_stdout_clean(run, tmp_path):
    first = run("python", "-V")
    assert first.stdout == "-V\n"
    assert "pip install -c constraints.txt" in first.stderr
    assert run("test", "-k", "x").stderr == ""
    (tmp_path / "constraints.txt").write_text("changed")
    assert "pip install" in run("python").stderr


def test_a_failed_install_is_tried_again(run, tmp_path):
    (tmp_path / "broken").touch()
    for _ in range(2):
        result = run("python", "-V")
        assert (result.returncode, result.stdout) == (1, "")
        assert "pip failed" in result.stderr


def test_lab_opens_the_tour_on_loopback_and_leaves_the_token_alone(run):
    command = run("lab").stdout
    assert "--ip=127.0.0.1" in command
    assert "token" not in command
    assert (ROOT / command.split("/lab/tree/")[1].split()[0]).exists()


def test_an_unknown_command_is_named(run):
    result = run("serve")
    assert result.returncode == 1
    assert "unknown command 'serve'" in result.stderr


def test_the_pins_and_the_conda_environment_agree_with_the_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints.txt").read_text().lower().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    conda = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    for text in project["dependencies"] + project["optional-dependencies"]["lab"]:
        requirement = Requirement(text)
        assert pins[requirement.name] in requirement.specifier
        renamed = text.replace("torch", "pytorch-cpu").replace("matplotlib", "matplotlib-base")
        renamed = renamed.replace("xxhash", "python-xxhash")
        left_to_pip = requirement.name in FROM_PIP
        assert left_to_pip or renamed.replace("[", "-with-").replace("]", "") in conda
