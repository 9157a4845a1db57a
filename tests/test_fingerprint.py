"""A fingerprint changes with what code does, and with nothing else."""

import copy
import os
import subprocess
import sys

import pytest

import workbench as wb
from workbench.fingerprint import fingerprint

SOURCE = """
import dataclasses, functools, re, threading, types
import numpy as np, torch
import workbench as wb
import helpers
LIMIT, WORDS, SEEN, CACHE, CALLS = 3, {"x", "y", "z"}, [], {}, 0
PATTERN, LOCK, UNUSED = re.compile("a+"), threading.Lock(), 1

@functools.cache
def helper(n, scale=2):
    return n * scale if n < 9 else helper(n - 1)

CONFIG, VIEW = {"calls": 0, "ban": 53}, types.MappingProxyType({"a": 59})

class Wrapper:
    def __init__(self, size):
        functools.update_wrapper(self, helper)
        self.size = size

def clamping(t):
    def clamp():
        nonlocal t
        t = max(t, 0)
        return t
    return clamp

def counting():
    CONFIG["calls"] += 1
    return CONFIG["ban"]

def tagged():
    "A docstring."
tagged.t = 61

def closing(offset):
    return lambda: offset

class Base(wb.Controller):
    floor = 0.5
    @property
    def bound(self):
        return 11
    @staticmethod
    def fixed():
        return 13

@dataclasses.dataclass
class Mine(Base):
    size: int
    def __post_init__(self):
        self.parts = [np.array([1, 17]), torch.tensor([19.0]), closing(23), wb.MinP(0.25)]
        self.more = [functools.partial(max, 29), wb.Regex("q"), wb.JsonSchema({"minimum": 37})]
        self.kept = Wrapper(43), clamping(47), counting
        self.itself = self
    def step(self, seq):
        global CALLS  # a comment
        CALLS += 1
        SEEN.append(closing(1))
        seq.variables["x"] = VIEW, tagged
        CACHE[0] = [word for word in "ab" if word in WORDS], PATTERN, LOCK, helpers.rate()
        return wb.Stop() if helper(LIMIT) > self.size else wb.Sample()

value = Mine(4)
"""
HELPERS = "RATE = 31\ndef rate():\n    return RATE\ndef other():\n    return 41\n"


def built(source=SOURCE, helpers=HELPERS):
    module = type(sys)("helpers")
    exec(helpers, vars(module))
    names = {"__name__": "__main__"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "helpers", module)
        exec(source, names)
    return names["value"]


def after(old, new):
    assert old in SOURCE + HELPERS
    return fingerprint(built(SOURCE.replace(old, new), HELPERS.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 3,", "= 4,"),
        ('"z"', '"w"'),
        ("a+", "a*"),
        ("scale=2", "scale=3"),
        ("n * scale", "n + scale"),
        ("0.5", "0.6"),
        ("0.25", "0.26"),
        ('"q"', '"r"'),
        ("Mine(4)", "Mine(5)"),
        ("Mine(4)", "Mine(4.0)"),
        (") > self", ") < self"),
        ("wb.Stop()", "wb.Sample()"),
        ("partial(max", "partial(min"),
        *((str(number), "1") for number in (11, 13, 17, 19, 23, 29, 31, 37, 43, 47, 53, 59, 61)),
    ],
)
def test_what_changes_it(old, new):
    assert after(old, new) != fingerprint(built())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a comment", "another"),
        ("A docstring", "More"),
        ("import helpers", "\n\nimport helpers"),
        ("(), 1", "(), 2"),
        ("41", "43"),
    ],
)
def test_what_does_not(old, new):
    assert after(old, new) == fingerprint(built())


def test_running_and_copying_do_not():
    value = built()
    before = fingerprint(value)
    wb.toy(["a"], lambda text: {"a": 1}).run(value)
    value.more[1].matches("q")
    value.more[2].matches("40")
    assert fingerprint(value) == fingerprint(copy.deepcopy(value)) == before


@pytest.mark.slow
def test_it_is_the_same_in_another_process(tmp_path):
    (tmp_path / "helpers.py").write_text(HELPERS)
    script = tmp_path / "script.py"
    script.write_text(f"{SOURCE}\nfrom workbench.fingerprint import *\nprint(fingerprint(value))")
    environment = os.environ | {"PYTHONHASHSEED": "5"}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.strip() == fingerprint(built())


def test_a_class_can_say_what_counts():
    class Verdicts:
        def __init__(self, name, calls):
            self.name, self.calls = name, calls

        def __fingerprint__(self):
            return self.name

    assert (
        fingerprint(Verdicts("a", 1))
        == fingerprint(Verdicts("a", 2))
        != fingerprint(Verdicts("b", 1))
    )


@pytest.mark.parametrize(
    "use",
    ["import mine; return mine.f()", "from mine import f; return f()", "return getattr(held, 'f')"],
)
def test_a_helper_module_counts_however_it_is_reached(use, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for body in ("1", "222"):
        (tmp_path / "mine.py").write_text(f"def f(): return {body}")
        monkeypatch.delitem(sys.modules, "mine", raising=False)
        names = {"__name__": "__main__"}
        exec(f"{'import mine as held' * ('held' in use)}\ndef stage(): {use}", names)
        digests.add(fingerprint(names["stage"]))
    assert len(digests) == 2
