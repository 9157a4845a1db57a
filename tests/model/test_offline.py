"""Loading by a hub id when the hub cannot be reached."""

import socket
import time

import pytest
import tiny
from huggingface_hub import constants

import workbench as wb

COMMIT = "0" * 40


@pytest.fixture(params=["the hub cannot be reached", "HF_HUB_OFFLINE is set"])
def obstacle(request, tmp_path, monkeypatch):
    """An empty cache in `tmp_path`, a hub that refuses connections, and no waiting to retry."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", "OFFLINE" in request.param)
        monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("a request was retried"))
        yield request.param


@pytest.mark.slow
def test_a_cached_model_loads_at_once(obstacle, tmp_path):
    cached = tmp_path / "models--tests--tiny"
    tiny.tiny_model().save_pretrained(cached / "snapshots" / COMMIT)
    tiny.TOKENIZER.save_pretrained(cached / "snapshots" / COMMIT)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(COMMIT)
    assert list(wb.load("tests/tiny").vocab) == list(wb.Vocabulary.load("tests/tiny"))


@pytest.mark.parametrize("load", [wb.load, wb.Vocabulary.load])
def test_an_uncached_model_says_what_to_do(obstacle, load):
    with pytest.raises(wb.ModelError, match=f"{obstacle}.*Load it once while online"):
        load("tests/tiny")
