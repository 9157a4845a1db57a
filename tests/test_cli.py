"""`workbench lab` and `workbench view`."""

import os
import signal
import subprocess
import sys
import webbrowser
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest

import workbench as wb
from workbench import cli

SAVED = Path(__file__).parent / "fixtures" / "version-1.run"


def test_lab_copies_the_course_and_never_replaces_an_edit(tmp_path, capsys):
    assert cli.main(["lab", str(tmp_path), "--copy-only"]) == 0
    lessons = sorted(tmp_path.glob("notebooks/*.ipynb"))
    assert len(lessons) == 16  # with the tour and the study
    assert (tmp_path / "docs/images/inspector.png").exists()
    assert not (tmp_path / "notebooks/solutions").exists()
    lessons[0].write_text("mine")
    lessons[1].unlink()
    assert cli.main(["lab", str(tmp_path), "--copy-only", "--solutions"]) == 0
    assert lessons[0].read_text() == "mine"
    assert lessons[1].exists()
    assert (tmp_path / "notebooks/solutions/02-tokens.py").exists()
    assert "get ours again: notebooks/01-models.ipynb\n" in capsys.readouterr().out


@pytest.mark.skipif(sys.platform == "win32", reason="there it starts a child")
def test_lab_opens_the_tour_on_loopback_and_leaves_the_token_alone(tmp_path, monkeypatch):
    started = []
    monkeypatch.setenv("PATH", os.environ["PATH"])
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(command) or exit())
    with pytest.raises(SystemExit):
        cli.main(["lab", str(tmp_path), "--jupyter", "--port", "9"])
    (command,) = started
    assert {"--ip=127.0.0.1", f"--ServerApp.root_dir={tmp_path}"} < set(command)
    assert command[-2:] == ["--port", "9"]
    assert not any("IdentityProvider" in word or ".token" in word for word in command)
    assert (tmp_path / " ".join(command).split("/lab/tree/")[1].split()[0]).exists()


def test_on_windows_lab_leaves_ctrl_c_to_jupyterlab(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"])
    monkeypatch.setattr(cli.lab, "sys", SimpleNamespace(platform="win32", executable="python"))
    monkeypatch.setattr(subprocess, "call", lambda _: signal.raise_signal(signal.SIGINT) or 7)
    try:
        assert cli.main(["lab", str(tmp_path)]) == 7
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def test_lab_says_what_is_in_its_way(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["lab", str(tmp_path / "file")]) == 2
    assert "cannot copy the course" in capsys.readouterr().err
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert cli.main(["lab", str(tmp_path / "course")]) == 2
    assert "[lab]" in capsys.readouterr().err


@pytest.mark.parametrize("has_browser", [True, False])
def test_view_opens_the_runs_page_or_says_where_it_is(tmp_path, monkeypatch, capsys, has_browser):
    opened = []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", lambda address: opened.append(address) or has_browser)
    assert cli.main(["view", str(SAVED)]) == 0
    page = Path(url2pathname(urlparse(opened[0]).path))
    assert f"A run of {wb.Run.load(SAVED).model}" in page.read_text("utf-8")
    said = capsys.readouterr().out
    assert str(page) in said
    assert ("no browser" in said) != has_browser


def test_view_refuses_a_file_that_is_no_run_and_keeps_the_one_that_is(tmp_path, capsys):
    assert cli.main(["view", __file__]) == 2
    assert "is not a run" in capsys.readouterr().err
    (copy := tmp_path / "a.run").write_bytes(SAVED.read_bytes())
    assert cli.main(["view", str(copy), "-o", str(copy)]) == 2
    assert copy.read_bytes() == SAVED.read_bytes()


def test_the_version_is_the_projects(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main(["--version"])
    project = (Path(__file__).parent.parent / "pyproject.toml").read_text()
    assert f'version = "{capsys.readouterr().out.strip()}"' in project


@pytest.mark.parametrize(("command", "goes_on"), [("sweep", True), ("view", False)])
def test_an_interrupt_says_that_only_a_sweep_goes_on(command, goes_on, monkeypatch, capsys):
    monkeypatch.setattr(getattr(cli, command), "run", lambda _: signal.raise_signal(signal.SIGINT))
    assert cli.main([command, "a"]) == 130
    assert ("goes on from here" in capsys.readouterr().err) == goes_on
