"""Revisions, tokens, adapters, multimodal wrappers, and models that do not fit."""

import hashlib
import json
import pickle
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import peft
import pytest
import tiny
import tokenizers
import torch
import transformers
from huggingface_hub import constants

import workbench as wb
from workbench.model import checkpoint, fitting
from workbench.model.conversion import Target

pytestmark = pytest.mark.slow

read = transformers.AutoModelForCausalLM.from_pretrained
FIRST, SECOND, SECRET = "1" * 40, "2" * 40, "hf_a_secret"


def load(source, **options):
    return wb.load(source, device="cpu", **options)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A private hub on loopback. Its files are in `tmp_path / repository / commit`."""
    branches = {"main": SECOND, "v1": FIRST}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            found = re.match(r"/team/(\w+)/resolve/(\w+)/(.*)", self.path)
            commit = found and branches.get(found[2], found[2])
            status, error, body = 404, "EntryNotFound", b""
            if self.headers.get("Authorization") != f"Bearer {SECRET}":
                status, error = 401, "GatedRepo"
            elif "/tree/" in self.path:
                status, error, body = 200, "", b"[]"
            elif not found or not (tmp_path / found[1] / commit).exists():
                error = "RevisionNotFound"
            elif (file := tmp_path / found[1] / commit / found[3]).exists():
                status, error, body = 200, "", file.read_bytes()
            self.send_response(status)
            headers = {"X-Error-Code": error, "X-Repo-Commit": commit, "Content-Length": len(body)}
            for name, value in (headers | {"ETag": hashlib.sha1(body).hexdigest()}).items():
                if value not in ("", None):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", endpoint)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield branches
        server.shutdown()


def with_lora(folder, **options):
    """A random adapter on the model in the folder."""
    torch.manual_seed(0)
    settings = peft.LoraConfig(init_lora_weights=False, **options)
    model = peft.get_peft_model(read(folder, dtype=torch.float32), settings).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1 * parameter.requires_grad
    return model


def test_revisions_are_pinned_for_runs_and_workers_and_the_token_goes_to_neither(
    hub, tmp_path, monkeypatch
):
    old, new = (tiny.tiny_model(initializer_range=size).bfloat16() for size in (0.02, 0.2))
    for model, commit in [(old, FIRST), (new, SECOND)]:
        tiny.saved(model, tmp_path / "model" / commit)
    adapted = with_lora(tmp_path / "model" / FIRST)
    adapted.save_pretrained(tmp_path / "lora" / FIRST)
    with pytest.raises(wb.ModelError, match="gated"):
        load("team/model", token=False)
    with pytest.raises(wb.ModelError, match="at the revision 'v9'"):
        load("team/model", revision="v9", token=SECRET)
    latest = load("team/model", token=SECRET)
    tuned = load("team/model", revision="v1", adapter="team/lora@v1", token=SECRET)
    assert latest.generate("a", max_tokens=1).environment["revision"] == SECOND
    recorded = tuned.generate("a", max_tokens=1).environment
    assert (recorded["revision"], recorded["adapter"]) == (FIRST, f"team/lora@{FIRST}")
    assert SECRET.encode() not in pickle.dumps((tuned.recipe, recorded))

    hub.update(main=FIRST, v1=SECOND)
    monkeypatch.setenv("HF_TOKEN", SECRET)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    for lm, model in [
        (latest, read(tmp_path / "model" / SECOND, dtype=torch.float32)),
        (tuned, adapted),
    ]:
        tiny.assert_runs_as(lm, model)
        tiny.assert_runs_as(pickle.loads(pickle.dumps(lm.recipe))(), model)


@pytest.mark.parametrize("options", [{}, {"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_an_adapter_gives_pefts_numbers_and_shares_kv(options, tmp_path):
    base = tiny.saved(tiny.tiny_model().bfloat16(), tmp_path / "base")
    (adapted := with_lora(base, **options)).save_pretrained(tmp_path / "lora")
    lm = load(base, adapter=tmp_path / "lora")
    assert (lm.engine.runner.kind, lm.engine.origin["adapter"]) == (
        "packed",
        str(tmp_path / "lora"),
    )
    tiny.assert_runs_as(lm, adapted)
    tiny.assert_runs_as(load(base, adapter=tmp_path / "lora", quantize="int8"), adapted, 0.15)
    assert lm.engine.identity.weights != load(base).engine.identity.weights


def test_an_adapter_that_does_not_fit_is_refused(tmp_path):
    base = tiny.saved(tiny.tiny_model(), tmp_path / "base")
    for name, shape in [
        ("wider", {"hidden_size": 64}),
        ("deeper", {"num_hidden_layers": 3}),
        ("shallower", {"num_hidden_layers": 1}),
    ]:
        with_lora(tiny.saved(tiny.tiny_model(**shape), tmp_path / "other")).save_pretrained(
            tmp_path / name
        )
        with pytest.raises(wb.ModelError, match=f"{name} does not fit"):
            load(base, adapter=tmp_path / name)
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(read(base), prompt).save_pretrained(tmp_path / "prompt")
    for source, adapter, cause in [
        (base, tmp_path / "prompt", "adds to the prompt"),
        (base, base, "no peft adapter"),
        (tmp_path / "wider", None, "is an adapter: load its base"),
    ]:
        with pytest.raises(wb.ModelError, match=cause):
            load(source, adapter=adapter)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_auto_is_the_checkpoints_type(dtype, tmp_path):
    model = tiny.tiny_model().to(dtype)
    lm = load(tiny.saved(model, tmp_path), dtype="auto")
    assert lm.engine.runner.dtype == lm.recipe.keywords["dtype"] == dtype
    assert wb.from_transformers(model, tiny.TOKENIZER, dtype="auto").engine.runner.dtype == dtype


@pytest.mark.parametrize(
    "options",
    [{"revision": "main"}, {"token": 3}, {"adapter": 3}, {"gguf_file": 3}, {"check_memory": "no"}],
)
def test_a_bad_option_is_named(options, tmp_path):
    with pytest.raises(wb.InputError, match=next(iter(options))):
        load(tmp_path, **options)


TEXT = tiny.ARCHITECTURES["llama"] | {"vocab_size": len(tiny.TOKENIZER), "head_dim": 8}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "patch_size": 4}
SIGLIP = VISION | {"num_attention_heads": 2, "image_size": 16}
WRAPPERS = {
    "mistral3": (TEXT | {"model_type": "mistral"}, SIGLIP),
    "gemma3": (TEXT | {"sliding_window": 4}, SIGLIP),
    "gemma4": (
        TEXT | {"sliding_window": 4, "global_head_dim": 16, "hidden_size_per_layer_input": 16}
        | {"vocab_size_per_layer_input": len(tiny.TOKENIZER)},
        VISION | {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8},
    ),
    "qwen3_5": (
        TEXT | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
        | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_value_heads": 4},
        {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    ),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:the packed runner cannot run")
@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_multimodal_wrapper_runs_on_text(kind, tmp_path):
    text, vision = WRAPPERS[kind]
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.15
    tiny.saved(model.bfloat16(), tmp_path)
    lm = load(tmp_path)
    assert lm.engine.runner.kind == "packed"
    tiny.assert_runs_as(lm, type(model).from_pretrained(tmp_path, dtype=torch.float32))
    assert lm.chat([{"role": "user", "content": "Hi"}], max_tokens=2).error is None
    with pytest.raises(wb.InputError, match="images work on Idefics3"):
        lm.engine.images.encode([{"type": "image", "image": "a.png"}])


def test_a_tokenizer_that_cannot_be_read_is_named_before_the_weights_are(tmp_path):
    tiny.tiny_model().config.save_pretrained(tmp_path)
    pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece({"a": 0, "##b": 1}, unk_token="a"))
    pieces.decoder = tokenizers.decoders.WordPiece()
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces).save_pretrained(tmp_path)
    with pytest.raises(wb.ModelError, match="WordPiece decoder"):
        load(tmp_path)
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": "of a later kind"}))
    with pytest.raises(wb.ModelError, match=r"the tokenizer of .* cannot be read"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("free", "options", "advice"),
    [
        (
            10,
            {},
            r'need 13\.8 GiB, and 10\.0 GiB is free.* It fits with quantize="int8" \(6\.9 GiB\)\.',
        ),
        (5, {"quantize": "int8"}, r"need 6\.9 GiB, .* No option takes less than 6\.9 GiB"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(
    free, options, advice, tmp_path, monkeypatch
):
    transformers.LlamaConfig(dtype="bfloat16").save_pretrained(tmp_path)  # Llama 7B
    tiny.TOKENIZER.save_pretrained(tmp_path)
    monkeypatch.setattr(fitting, "free_memory", lambda device: free * 2**30)
    with pytest.raises(wb.ModelError, match=f"6,738,415,616 parameters {advice}"):
        load(tmp_path, **options)
    with pytest.raises(wb.ModelError, match=r"model\.safetensors"):
        load(tmp_path, check_memory=False)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen2_moe"])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("dtype", "quantize"), [("float32", None), ("float32", "int8"), ("bfloat16", None)]
)
def test_the_estimate_is_what_the_weights_take(kind, stored, dtype, quantize, tmp_path):
    tiny.saved(tiny.tiny_model(kind).to(stored), tmp_path)
    loaded = checkpoint.read(checkpoint.Checkpoint(tmp_path), torch.device("cpu"), dtype, quantize)
    taken = sum(getattr(p, "matrix", [p])[0].nbytes for p in loaded.model.parameters())
    config = transformers.AutoConfig.from_pretrained(tmp_path)
    sizes = fitting.Sizes(transformers.AutoModelForCausalLM, config, widened=False)
    assert sizes.on(Target(torch.device("cpu"), loaded.dtype, quantize)) == pytest.approx(
        taken, rel=0.01
    )


@pytest.mark.parametrize("has_folder", [False, True])
@pytest.mark.parametrize(
    ("option", "package", "extra"), [("adapter", "peft", "adapters"), ("gguf_file", "gguf", "gguf")]
)
def test_a_missing_extra_is_named_even_beside_a_folder_of_its_name(
    option, package, extra, has_folder, tmp_path, monkeypatch
):
    if has_folder:
        (tmp_path / package).mkdir()
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, package, raising=False)
        patch.setattr(sys, "path", [str(tmp_path)])
        with pytest.raises(wb.InputError) as raised:
            load(tmp_path, **{option: "name"})
    advice = f"pip install 'controller-workbench[{extra}]'"
    assert str(raised.value) == f"{option} needs {package}: {advice}"
