"""Sandboxed controllers write what native ones do, and a misbehaving one ends only its own run."""

import gc
import os
import pickle
import signal
import socket
import sys
import textwrap
import threading
import time
from pathlib import Path

import guests
import psutil
import pytest
import tiny
import wasmtime.component

import workbench as wb
from controllers import EveryFourthUpper
from workbench import cli
from workbench.sandbox import cache, process

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name == "nt", reason="the sandbox needs Linux or macOS"),
]

UPPER, GUESTS = tiny.HERE.parent / "controllers/every_fourth_upper.py", Path(guests.__file__)
PATIENT = wb.SandboxLimits(step_seconds=30)


@pytest.fixture(scope="module")
def lm():
    return tiny.quiet_lm(tiny.tiny_model())


@pytest.fixture
def guest(tmp_path):
    def make(body, **limits):
        header = "import workbench as wb\n\nclass Guest(wb.Controller):\n    def step(self, seq):\n"
        (path := tmp_path / "guest.py").write_text(header + textwrap.indent(body, " " * 8))
        return wb.Sandboxed(path, limits=wb.SandboxLimits(**{"step_seconds": 30} | limits))

    return make


def assert_same(lm, sandboxed, native, **options):
    ours, theirs = (lm.run(one, "the cat", seed=1, **options) for one in (sandboxed, native))
    assert [one.tokens for one in ours.outputs] == [one.tokens for one in theirs.outputs]
    assert ours.variables == theirs.variables
    assert (ours.actions, ours.printed) == (theirs.actions, theirs.printed)
    assert [one.annotations for one in ours.outputs] == [one.annotations for one in theirs.outputs]
    return ours


def test_wasm_build_of_the_uppercase_controller_writes_the_native_tokens(lm, tmp_path):
    path = tmp_path / "upper.wasm"
    assert cli.main(["build", str(UPPER), "-o", str(path)]) == 0
    sandboxed = wb.Sandboxed(path, {"length": 13}, limits=PATIENT)
    run = assert_same(lm, sandboxed, EveryFourthUpper(13), n=3, ignore_eos=True)
    assert [len(output.tokens) for output in run.outputs] == [13] * 3
    assert_same(lm, pickle.loads(pickle.dumps(sandboxed)), EveryFourthUpper(13))


def test_wasm_build_of_a_forking_controller_gives_each_branch_its_own_state(lm, tmp_path):
    arguments = ["build", str(GUESTS), "--class", "Forking", "-o", str(tmp_path / "f.wasm")]
    assert cli.main(arguments) == 0
    run = assert_same(lm, wb.Sandboxed(tmp_path / "f.wasm", limits=PATIENT), guests.Forking(), n=2)
    assert (len(run.outputs), len(run.pruned)) == (8, 4)


def test_wasm_guests_api_agrees_with_the_native_one(lm):
    sandboxed = wb.Sandboxed(GUESTS, class_name="Everything", limits=PATIENT)
    run = assert_same(lm, sandboxed, guests.Everything(), ignore_eos=True)
    assert len(run.variables["log"]) == 13


def test_a_wasm_run_branches_as_a_native_one_does(lm):
    runs = [
        lm.run(one, "the", seed=0, max_tokens=9)
        for one in (wb.Sandboxed(UPPER, limits=PATIENT), EveryFourthUpper())
    ]
    at = len(runs[0].prompt.tokens) + 1
    assert runs[0].branch(at, 50).text == runs[1].branch(at, 50).text != runs[0].text


def fails_alone(lm, sandboxed, message, kind=wb.ControllerError):
    """Runs it in one batch with another request, and gives its run."""
    options = {"seed": 0, "max_tokens": 12, "ignore_eos": True}
    lm.background = False
    try:
        innocent, rogue = lm.submit("the dog", **options), lm.submit(sandboxed, "the", **options)
        while lm.step():
            pass
    finally:
        lm.background = True
    with pytest.raises(kind, match=message):
        rogue.result()
    lm.engine.evict()
    assert (
        innocent.result().outputs[0].tokens == lm.generate("the dog", **options).outputs[0].tokens
    )
    assert len(rogue.run.outputs[0].tokens) == 2
    lm.engine.check()
    return rogue.run


AFTER_TWO = "if len(seq.generated) < 2: return wb.Sample()\nprint('last words')\n"
ROGUES = {
    "spin": ("while True: pass", {"step_seconds": 1}, "step_seconds=1"),
    "sleep": ("import time; time.sleep(3600)", {"step_seconds": 1}, "step_seconds=1"),
    "dawdle": (
        "import time; time.sleep(0.3); return wb.Splice('')",
        {"run_seconds": 2},
        "run_seconds=2",
    ),
    "memory": ("x = []\nwhile True: x.append(bytes(1 << 20))", {"memory_mib": 64}, "memory_mib=64"),
    "variables": (
        "for i in range(10**6): seq.variables[str(i)] = 'x' * 10**5",
        {"memory_mib": 64},
        "memory_mib=64",
    ),
    "masks": (
        "import sys; masks = sys.modules['workbench.masks'].masks\n"
        "x = [masks.TokenSet('1', None) for _ in range(10**6)]",
        {"memory_mib": 24},
        "memory_mib=24",
    ),
    "splices": ("return wb.Splice([40] * 40_000)", {"memory_mib": 32}, "memory_mib=32"),
    "forks": ("return wb.Fork(10**6)", {}, "memory_mib=256"),
    "long name": ("return wb.Wait('x' * 9999)", {}, "1000 characters"),
    "number keys": ("seq.variables['a'] = [{1: 2}]", {}, "keys must be strings"),
    "text for a number": ("return wb.Sample(bias={4: '5'})", {}, "a bias cannot be '5'"),
    "nested grammar file": ("wb.Grammar('%import common.A.B\\nstart: B')", {}, "only from common"),
    "flood": ("while True: print('x' * 999)", {}, "printed_characters=100000"),
    "huge call": ("return wb.Splice('x' * 10**7)", {}, "more than 1 MiB"),
    "exception": ("1 / 0", {}, r"Guest.step raised ZeroDivisionError.*\n.*guest.py\", line 7"),
    "trap": ("import os; os.abort()", {}, "it trapped"),
    "exit": ("import os; os._exit(0)", {}, "it called exit"),
    "recursion": ("return self.step(seq)", {}, "RecursionError|trapped"),
    "no action": ("return 3", {}, "must return a Sample"),
    "missing name": ("wb.load('x')", {}, "the sandbox has no wb.load"),
    "missing method": ("seq.effect(print)", {}, "the sandbox has no seq.effect; it has .*label"),
    "missing draw": ("seq.rng.normal()", {}, "no seq.rng.normal; it has choice, integers, random"),
    "bad chances": ("seq.rng.choice(2, p=[0.5, 0.6])", {}, "must sum to 1"),
    "lost label": ("seq.text_since(wb.Label((), b'x'))", {}, "rewound past it"),
    "bad pattern": ("wb.Regex('(')", {}, "ConstraintError"),
    "grammar file": ("wb.Grammar('%import .secret.A\\nstart: A')", {}, "only from common"),
    "slow grammar": (
        "wb.Grammar('start: ' + ' '.join(f'r{i}' for i in range(9000)) + '\\n'"
        ' + \'\'.join(f\'r{i}: "a"? "b"? "c"? "d"? "e"? "f"?\\n\' for i in range(9000)))',
        {"step_seconds": 1},
        "step_seconds=1",
    ),
}


@pytest.mark.parametrize("name", ROGUES)
def test_a_misbehaving_wasm_guest_ends_alone_with_its_log(lm, guest, name):
    body, limits, message = ROGUES[name]
    run = fails_alone(lm, guest(AFTER_TWO + body, **limits), message)
    assert run.error.startswith("guest.py: ")
    assert "last words" in "".join(event.text for event in run.printed)
    assert ("x" if name == "flood" else "last words") in run.error.partition("its log")[2]
    assert sum(len(event.text) for event in run.printed) <= 100_000


def test_a_wasm_guest_cannot_read_or_write_a_file(lm, guest, tmp_path):
    (secret := tmp_path / "secret.txt").write_text("swordfish")
    for call in (f"print(open({str(secret)!r}).read())", f"open({str(secret)!r}, 'w')"):
        run = fails_alone(lm, guest(AFTER_TWO + call), "FileNotFoundError")
        assert "swordfish" not in run.error
    assert secret.read_text() == "swordfish"


def test_a_wasm_guest_cannot_connect_to_a_loopback_port(lm, guest):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.socket().connect({server.getsockname()!r})"
        fails_alone(lm, guest(AFTER_TWO + connect), "PermissionError")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_wasm_guest_has_no_environment_a_coarse_clock_and_no_escape_codes(lm, guest, monkeypatch):
    monkeypatch.setenv("SECRET", "swordfish")
    body = (
        "import os, time\nprint('\\x1b[2J')\nstart = time.monotonic_ns()\ntime.sleep(0.15)\n"
        "seq.variables.update(environment=str(dict(os.environ)), wall=time.time_ns(),\n"
        "    slept=time.monotonic_ns() - start)\nreturn wb.Stop()"
    )
    run = lm.run(guest(body), "the")
    assert "swordfish" not in run.variables["environment"]
    assert str(Path.home()) not in run.variables["environment"]
    assert run.variables["slept"] >= 10**8
    assert run.variables["slept"] % 10**8 == run.variables["wall"] % 10**9 == 0
    assert run.printed[0].text == "\ufffd[2J\n"


def test_a_wasm_guest_keeps_nothing_from_one_run_to_the_next(lm, guest):
    counting = guest("wb.runs = getattr(wb, 'runs', 0) + 1\nreturn wb.Stop(pruned=str(wb.runs))")
    assert [lm.run(counting, "the").pruned[0].pruned for _ in range(3)] == ["1"] * 3


def test_a_wasm_files_top_level_code_runs_only_in_the_sandbox(lm, tmp_path):
    source = f"open({str(tmp_path / 'made')!r}, 'w')\nclass A(B): ..."
    (tmp_path / "a.py").write_text(source)
    with pytest.raises(wb.ControllerError, match="loading it raised FileNotFoundError"):
        lm.run(wb.Sandboxed(tmp_path / "a.py", limits=PATIENT), "the")
    assert not (tmp_path / "made").exists()


def workers():
    return [one for one in psutil.Process().children() if "run_module" in " ".join(one.cmdline())]


def test_an_interrupt_ends_a_spinning_wasm_guest_and_no_worker_is_left_over(lm, guest):
    spinning = guest("while True: pass", step_seconds=600, run_seconds=600)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        lm.run(spinning, "the")
    assert lm.last_run.outputs[0].finish_reason == "cancelled"
    handles = [lm.submit(wb.Sandboxed(UPPER, limits=PATIENT), "the") for _ in range(4)]
    assert all(handle.result().text for handle in handles)
    gc.collect()
    assert len(workers()) == len(process._idle) == 2


def test_a_wasm_worker_that_was_killed_while_idle_is_replaced(lm):
    sandboxed = wb.Sandboxed(UPPER, limits=PATIENT)
    first = lm.run(sandboxed, "the", seed=0)
    for worker in workers():
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    assert lm.run(sandboxed, "the", seed=0).text == first.text


def test_a_wasm_worker_starts_when_pythons_prefix_is_a_link(tmp_path, monkeypatch):
    """Homebrew names its `opt` link as the prefix, while `sys.path` leads into its Cellar."""
    (link := tmp_path / "opt").symlink_to(sys.base_prefix)
    monkeypatch.setattr(sys, "base_prefix", str(link))
    worker = process.Worker()
    assert worker.process.poll() is None
    worker.kill()


def precompiled():
    return bytes(wasmtime.component.Component(wasmtime.Engine(), "(component)").serialize())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.wasm", lambda: b"hello", "not a WebAssembly component"),
        ("a.wasm", lambda: wasmtime.wat2wasm("(module)"), "core WebAssembly module"),
        ("a.wasm", lambda: wasmtime.wat2wasm("(component)"), "another world: it exports nothing"),
        ("a.wasm", lambda: wasmtime.wat2wasm("(component)") + b"\x01\x7f", "not a valid component"),
        ("a.cwasm", precompiled, "precompiled code, which is never loaded"),
        ("a.py", lambda: b"def (", "not valid Python"),
        ("a.py", lambda: b"x = 1", "defines no subclass"),
        ("a.py", lambda: b"class A(B): ...\nimport torch", "imports torch on line 2"),
    ],
)
def test_a_file_that_is_no_wasm_controller_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content())
    with pytest.raises(wb.FileError, match=message):
        wb.Sandboxed(tmp_path / name)


def test_a_wasm_file_with_several_controllers_asks_which(lm):
    with pytest.raises(wb.ControllerError, match="Forking, Everything"):
        lm.run(wb.Sandboxed(GUESTS, limits=PATIENT), "the")


def test_a_wasm_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    cache.folder().chmod(0o777)
    with pytest.raises(wb.FileError, match="others can write"):
        wb.Sandboxed(UPPER)


def test_without_the_wasm_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(wb.InputError, match=r"\[wasm\]"):
        wb.Sandboxed(UPPER)


def test_a_wasm_runs_branches_share_its_limits_even_if_each_ends_at_once(lm, guest):
    with pytest.raises(wb.LimitError, match="printed_characters=25"):
        lm.run(guest("print('x' * 9)\nreturn wb.Stop()", printed_characters=25), "the", n=3)


def test_a_wasm_file_may_have_what_students_write(lm, tmp_path):
    (tmp_path / "a.py").write_text(
        "import datetime, workbench as wb\n"
        "class Base(wb.Controller): ...\n"
        "class Mine(Base):\n"
        "    def step(self, seq):\n"
        "        year = datetime.datetime.strptime('1789', '%Y').year\n"
        "        return wb.Stop(pruned=f'{__file__} {year} {seq.rng.choice(1)}')\n"
        "if __name__ == '__main__':\n    import torch\n"
    )
    run = lm.run(wb.Sandboxed(tmp_path / "a.py", limits=PATIENT), "the")
    assert run.pruned[0].pruned == "a.py 1789 0"


TRAPPING = """(component
  (import "wasi:http/types@0.2.0" (instance
    (export "fields" (type $fields (sub resource)))
    (export "headers" (type (eq $fields)))))
  (type $controller (resource (rep i32)))
  (core func $new (canon resource.new $controller))
  (core module $code
    (import "" "new" (func $new (param i32) (result i32)))
    (memory (export "memory") 1)
    (func (export "alloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
    (func (export "create") (param i32 i32) (result i32) (call $new (i32.const 1)))
    (func (export "fork") (param i32) (result i32) (call $new (i32.const 1)))
    (func (export "step") (param i32 i32 i32 i32 i32 i32 i32) unreachable))
  (core instance $code (instantiate $code (with "" (instance (export "new" (func $new))))))
  (alias core export $code "memory" (core memory $memory))
  (alias core export $code "alloc" (core func $alloc))
  (func $create (param "arguments" string) (result (own $controller))
    (canon lift (core func $code "create") (memory $memory) (realloc $alloc)))
  (func $fork (param "self" (borrow $controller)) (result (own $controller))
    (canon lift (core func $code "fork")))
  (func $step (param "self" (borrow $controller)) (param "kept" u32) (param "added" (list u32))
    (param "prompt" u32) (param "branch" (list u32))
    (canon lift (core func $code "step") (memory $memory) (realloc $alloc)))
  (component $names
    (import "c" (type $c (sub resource)))
    (import "a" (func $a (param "arguments" string) (result (own $c))))
    (import "f" (func $f (param "self" (borrow $c)) (result (own $c))))
    (import "s" (func $s (param "self" (borrow $c)) (param "kept" u32) (param "added" (list u32))
      (param "prompt" u32) (param "branch" (list u32))))
    (export $r "controller" (type $c))
    (export "[static]controller.create" (func $a)
      (func (param "arguments" string) (result (own $r))))
    (export "[method]controller.fork" (func $f) (func (param "self" (borrow $r)) (result (own $r))))
    (export "[method]controller.step" (func $s) (func (param "self" (borrow $r)) (param "kept" u32)
      (param "added" (list u32)) (param "prompt" u32) (param "branch" (list u32)))))
  (instance $steering (instantiate $names (with "c" (type $controller))
    (with "a" (func $create)) (with "f" (func $fork)) (with "s" (func $step))))
  (export "workbench:controller/steering@1.0.0" (instance $steering)))"""


def test_a_wasm_guest_that_is_not_python_links_and_gets_as_far_as_its_trap(lm, tmp_path):
    """It imports one resource under two names, as JavaScript's runtime does."""
    (tmp_path / "a.wasm").write_bytes(wasmtime.wat2wasm(TRAPPING))
    with pytest.raises(wb.ControllerError, match=r"a\.wasm: it trapped.*unreachable"):
        lm.run(wb.Sandboxed(tmp_path / "a.wasm", limits=PATIENT), "the")
