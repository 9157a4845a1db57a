"""After an interrupt at any point the same call runs again, and a forked child never hangs."""

import gc
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
import tiny
from tiny import interrupted_at

import workbench as wb
from workbench import interrupts

pytestmark = pytest.mark.slow

PRELUDE = """
import os, signal, sys, traceback
signal.signal(signal.SIGINT, signal.default_int_handler)
import workbench as wb
lm = wb.toy("ab", lambda text: {"a": 3, "b": 2, "<eos>": 1})
"""


def python(source, folder, **environment):
    environment |= {"PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, timeout=240
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    return done.stdout.decode()


@pytest.mark.parametrize(
    "cell",
    [
        """
run = lm.generate("a", constraint=wb.Regex("a+b?"), max_tokens=2, seed=0)
run.steps, run.timings, run.to_html("a.html"), run.figure(), run.inspect()
""",
        """
list(lm.stream("a", constraint=wb.Grammar('start: "a"+'), max_tokens=3))
wb.JsonSchema({"type": "string", "format": "date"}).parse('"2020-01-01"')
wb.Watermark().detect("abababab", lm.vocab), wb.enumerate_truth(lm, "a", wb.Regex("ab?")).table
""",
        """
given = {"a": None, "k": wb.Grid(wb.TopK, k=[1, 2])}
bleu = wb.metrics.self_bleu()
results = wb.sweep(lm, ["a", "b"], given, seeds=range(3), folder="f", metrics=bleu)
results.compare("tokens", "a"), results.plot_curves("tokens"), results.to_csv("a.csv")
wb.read_dataset("a.csv"), results.explore()
""",
        """
import tiny
model = tiny.tiny_model()
model.save_pretrained("m"), tiny.TOKENIZER.save_pretrained("m")
lm = wb.load("m")
sequence = lm.sequence("the")
sequence.logprobs(), sequence.append(" cat"), sequence.logprobs()
lm.save_snapshot("s", lm.conversation("Hi")), wb.stages_from_config({"min_length": 3})
""",
    ],
    ids=["run", "constraints", "sweep", "model"],
)
def test_no_library_is_imported_where_an_interrupt_would_break_it(cell, tmp_path):
    spy = """
class Spy:
    def find_spec(self, name, *_):
        ours = any(f"{os.sep}workbench{os.sep}" in f.filename for f in traceback.extract_stack())
        if ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            print(name)
sys.meta_path.insert(0, Spy())
"""
    ending = "assert signal.getsignal(signal.SIGINT) is signal.default_int_handler"
    names = python(spy + cell + ending, tmp_path).split()
    assert [n for n in names if not n.startswith(("workbench.", "encodings."))] == []


def test_interrupts_during_a_first_import_and_a_first_compilation(tmp_path):
    source = """
    class Interrupting:
        count = 0
        def find_spec(self, *_):
            self.count += 1
            if self.count % 40 == 0:
                signal.raise_signal(signal.SIGINT)
    sys.meta_path.insert(0, Interrupting())
    for attempt in range(50):
        try:
            run = lm.generate("a", constraint=wb.Regex("a+b?"), max_tokens=2, seed=0)
            print(attempt, len(run.steps))
            break
        except KeyboardInterrupt:
            pass
    """
    attempts, rows = map(int, python(source, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)).split())
    assert attempts >= 2  # Numba's and pandas' were delayed, and not lost
    assert rows >= 3


@pytest.fixture
def default_handler():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


def test_an_interrupt_waits_for_an_import_alone(tmp_path, monkeypatch, default_handler):
    (tmp_path / "fragile.py").write_text("import signal\nsignal.raise_signal(2)\nwhole = True")
    monkeypatch.syspath_prepend(tmp_path)

    def step(seq):
        import fragile  # noqa: F401

        while True:
            time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        tiny.uniform().run(tiny.controller(step))
    assert sys.modules.pop("fragile").whole

    (tmp_path / "fragile.py").write_text("import signal\nsignal.raise_signal(2)\nwhile 1: pass")
    monkeypatch.setattr(interrupts, "_MAX_DELAY_SECONDS", 0.1)
    with pytest.raises(KeyboardInterrupt):
        tiny.uniform().run(tiny.controller(step))


def test_a_cancelled_run_finishes_its_import(tmp_path, monkeypatch):
    (tmp_path / "lengthy.py").write_text("import time\nfor _ in range(120): time.sleep(0.01)")
    monkeypatch.syspath_prepend(tmp_path)
    started = threading.Event()

    def step(seq):
        started.set()
        import lengthy  # noqa: F401

        while True:
            time.sleep(0.001)

    handle = tiny.uniform().submit(tiny.controller(step))
    started.wait()
    handle.cancel()
    assert handle.result(20).outputs[0].finish_reason == "cancelled"
    assert sys.modules.pop("lengthy")._ == 119


def printing(seq):
    print("step")
    return wb.Sample(constraint=wb.Regex("[ab]+"))


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("what", ["overlapped", "folder", "changed model"])
def test_the_same_call_runs_again(what, tmp_path, capsys, default_handler):
    toy, options = tiny.uniform(), {"max_tokens": 3, "mask_schedule": "overlapped"}
    model, scale = tiny.tiny_model(), [1.0]
    model.model.norm.register_forward_hook(lambda _, __, out: out * scale[0])
    lm = tiny.quiet_lm(model)

    def overlapped():
        return toy.run(tiny.controller(printing), seed=0, **options).text

    def folder():
        results = wb.sweep(toy, ["a"], {"x": None}, folder=tmp_path / str(point), max_tokens=2)
        return results.table["text"][0]

    def changed_model():
        scale[0] = 1 + point % 7
        model.lm_head.weight.data[0, 0] = point // 7 % 2
        found = lm.sequence([5, 6]).logprobs()
        tiny.assert_close(found, tiny.cold(model, [5, 6])[-1], 1e-3)

    locks = ("contextlib", "threading", "concurrent", "filelock")
    call, among = {
        "overlapped": (
            overlapped,
            ("workbench.runtime.printing", "workbench.generation.m", *locks),
        ),
        "folder": (folder, ("workbench.experiments.sweeps.folder", "workbench.files", *locks)),
        "changed model": (changed_model, ("workbench.engine", "workbench.model.watch")),
    }[what]
    stdout, point, tracebacks = sys.stdout, 0, []
    expected, point = call(), 8
    count, _ = interrupted_at(0, call, among)
    sampled = random.Random(0).sample(range(1, count), min(count - 1, 120))
    for point in sorted({*sampled, *range(count - 60, count)}):  # locks are released at the end
        tracebacks.append(interrupted_at(point, call, among))  # as a notebook keeps them
        assert sys.stdout is stdout, point
        capsys.readouterr()
        print("mine")
        assert capsys.readouterr().out == "mine\n"
        assert call() == expected, point
    assert sum(kept is not None for _, kept in tracebacks) > 50
    tracebacks.clear()
    gc.collect()  # here, where half-made objects may complain


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_works_or_says_why_not(tmp_path):
    source = """
    import threading, tiny, torch
    torch.set_num_threads(2)
    torch.ones(2000, 2000).exp().sum()  # this starts OpenMP's threads
    model = tiny.tiny_model(hidden_size=256, intermediate_size=1024)
    big, options = tiny.quiet_lm(model), dict(max_tokens=4, seed=0, mask_schedule="overlapped")
    options["constraint"] = wb.Regex("[a-z]+")
    write = lambda lm: lm.submit("the cat " * 9, **options).result().text

    def in_a_child(work):
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                print(work(), flush=True)
            except wb.WorkbenchError as error:
                print(error, flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    print(write(big), flush=True)
    big.engine.evict()
    while any(t.name == "workbench" for t in threading.enumerate()):
        pass
    in_a_child(lambda: write(big))
    in_a_child(lambda: write(tiny.quiet_lm(model)))

    inside, done = threading.Event(), threading.Event()
    busy = wb.toy("a", lambda text: inside.set() or done.wait() and {"a": 1})
    handle = busy.submit("a", max_tokens=1)
    inside.wait()
    in_a_child(lambda: busy.generate("aa"))
    in_a_child(handle.result)
    done.set()
    """
    parent, *children, call, wait = python(source, tmp_path).splitlines()
    assert children == [parent, parent]
    assert "forked while another thread" in call
    assert "forked while another thread" in wait
