"""The debugger takes up edited code. The oracle is a fresh run of the new class."""

import sys
import types
import weakref

import pytest
import tiny

import workbench as wb

OPTIONS = {"seed": 3, "max_tokens": 8}
BANNING = """
class Ban(wb.Controller):
    def __init__(self, letter, start={start}):
        self.letter, self.start, self.seen = letter, start, 0

    def step(self, seq):
        self.seen += 1
        seq.effect(lambda: calls.append(self.seen))
        banned = seq.vocab.only(seq.vocab.encode(self.letter))
        return wb.Sample(~banned if self.seen > self.start else None)
"""


@pytest.fixture
def cell(monkeypatch):
    """Runs source as a notebook does, and gives the namespace."""
    module = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    vars(module).update(wb=wb, calls=[])
    return lambda source: exec(source, vars(module)) or module


@pytest.fixture
def lm():
    return tiny.uniform()


def stepped(lm, program, steps, **options):
    debugger = lm.debug(*filter(None, [program, "a"]), **OPTIONS, **options)
    for _ in range(steps):
        debugger.step()
    return debugger


def finished(debugger):
    debugger.resume()
    return [output.text for output in debugger.wait().outputs]


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("start", range(7))
def test_the_run_becomes_that_of_the_new_class_and_a_divergence_is_placed(lm, cell, start, n):
    old = cell(BANNING.format(start=99)).Ban("c")
    debugger = stepped(lm, old, 5, n=n)
    before, last = debugger.run.records, debugger.record.id
    expected = lm.run(cell(BANNING.format(start=start)).Ban("c"), "a", n=n, **OPTIONS)
    pairs = zip(before[: last + 1], expected.records, strict=False)
    differing = next((new for one, new in pairs if one.token != new.token), None)
    debugger.step()
    if differing:
        assert debugger.divergence.startswith(
            f"step {differing.step}: branch {differing.branch[0]}"
        )
    else:
        assert debugger.divergence is None
    assert len(debugger.run.text) == (differing.step + 1 if differing else 6)
    debugger.back()
    assert finished(debugger) == [output.text for output in expected.outputs]


def test_it_goes_on_from_the_selection_with_choices_kept_and_no_effect_repeated(lm, cell):
    names = cell(BANNING.format(start=99))
    debugger = stepped(lm, names.Ban("c"), 1)
    other = "b" if debugger.run.text == "a" else "a"
    debugger.branch(other)
    for _ in range(4):
        debugger.step()
    text, debugger.selected = debugger.run.text, 2
    assert debugger.attributes == {"letter": "'c'", "start": "99", "seen": "2"}
    cell(BANNING.format(start=2)).calls.clear()
    debugger.step()
    assert (debugger.run.text[:2], len(debugger.run.text), names.calls) == (text[:2], 3, [3])
    assert (debugger.run.text[0], debugger.attributes["start"]) == (other, "2")


def test_new_code_that_fails_on_the_way_changes_nothing(lm, cell):
    debugger = stepped(lm, cell(BANNING.format(start=99)).Ban("c"), 5)
    text, debugger.selected = debugger.run.text, 4
    cell(BANNING.format(start=99).replace("self.seen += 1", "self.seen += 1 // (1 - self.seen)"))
    with pytest.raises(wb.ReplayError, match=r"fails at step 1.*ZeroDivisionError"):
        debugger.step()
    assert (debugger.run.text, debugger.selected, debugger.state) == (text, 4, "paused")
    assert debugger._status["failure"]["frames"][-1][0].endswith("line 7, in Ban.step")
    cell(BANNING.format(start=99))
    debugger.step()
    assert debugger.run.text == text


def test_new_code_that_ends_sooner_says_so(lm, cell):
    source = "class Short(wb.Script):\n async def main(self, seq): await seq.gen(max_tokens={})"
    debugger = stepped(lm, cell(source.format(8)).Short(), 5)
    text = debugger.run.text
    cell(source.format(2))
    debugger.step()
    assert (debugger.run.text, debugger.state) == (text[:2], "ended")
    assert debugger.divergence == f"step 2: branch 0 no longer writes {text[2]!r}"


PARTS = """
import enum

class Letter(enum.Enum):
    OWN = 1

def stage(logits, context):
    logits[letter()] += 50
    return logits

class Inner(wb.Controller):
    def __init__(self, which): self.which = which
    def step(self, seq): return wb.Splice([letter() if self.which is Letter.OWN else 3])

class Outer(wb.Script):
    def __init__(self, parts): self.parts = parts
    async def main(self, seq):
        await seq.gen(max_tokens=1, sampler=[stage])
        await seq.run(self.parts[0], max_tokens=2)
"""


@pytest.mark.parametrize("rerun", ["", PARTS.replace("[letter() if", "[0 + letter() if")])
@pytest.mark.parametrize("kind", ["stage", "nested"])
def test_stages_helpers_and_nested_programs_are_taken_up(lm, cell, kind, rerun):
    names = cell(f"def letter(): return 0\n{PARTS}")
    if kind == "stage":
        debugger = stepped(lm, None, 2, sampler=[names.stage])
    else:
        debugger = stepped(lm, names.Outer([names.Inner(names.Letter.OWN)]), 2)
    cell(f"def letter(): return 1\n{rerun}")
    assert finished(debugger) == ["b" * (8 if kind == "stage" else 3)]
    assert debugger.divergence == "step 0: branch 0 now writes 'b' in the place of 'a'"


@pytest.mark.parametrize("steps", [0, 1])
def test_an_edit_is_said_to_write_the_same_only_if_something_was_written(lm, cell, steps):
    debugger = stepped(lm, cell(BANNING.format(start=5)).Ban("a"), steps)
    cell(BANNING.format(start=6))
    debugger.step()
    assert "Now running the new Ban." in str(debugger._status)
    assert ("wrote the same" in str(debugger._status)) == bool(steps)


HIDING = """
class Hiding(wb.Controller):
    def __init__(self, word): self.text = word * {times}
    def step(self, seq): return wb.Splice(self.text + {ending!r})
"""


def test_an_object_whose_arguments_are_unknown_keeps_its_attributes_or_is_refused(lm, cell):
    copied = cell(HIDING.format(times=2, ending="c")).Hiding("a").copy()
    debugger = lm.debug(copied, "a", max_tokens=3)
    cell(HIDING.format(times=1, ending="b"))
    with pytest.raises(wb.InputError, match="constructor of Hiding has changed"):
        debugger.step()
    cell("\n\n" + HIDING.format(times=2, ending="b"))
    assert finished(debugger) == ["aab"]


WRITING = """
import functools

def again(text): return text * {}

class Helper:
    def again(self): return again("c")

class Write(wb.Controller):
    def __init__(self, {}): self.text = {}
    def step(self, seq): return wb.Splice(self.text() if callable(self.text) else self.text)
"""


@pytest.mark.parametrize(
    ("call", "old", "new"),
    [
        ("'c'", (1, "text", "min(text, 'b')"), (1, "text", "text")),
        ("'b'", (1, "text='b'", "text"), (1, "text='c'", "text")),
        ("['b'], end='c'", (1, "words, end", "words[0]"), (1, "some, end", "some[0] + end")),
        ("functools.partial(again, 'b')", (1, "f", "f"), (2, "f", "lambda: 'a' + f()")),
        ("Helper().again", (1, "f", "f"), (2, "f", "lambda: 'a' + f()")),
    ],
)
def test_a_program_is_made_again_by_the_call_that_made_it(lm, cell, call, old, new):
    def made(parts):
        return cell(f"{WRITING.format(*parts)}program = Write({call})").program

    debugger = stepped(lm, made(old), 1)
    before, expected = debugger.run.text, lm.run(made(new), "a", **OPTIONS).text
    assert finished(debugger) == [expected]
    assert (debugger.divergence is None) == expected.startswith(before)


def test_noting_a_programs_arguments_leaves_its_construction_as_it_was():
    class Plain(wb.Controller):
        def step(self, seq):
            return wb.Sample()

    class Named(Plain, str):
        pass

    class Taking(Plain):
        def __init__(self, cls):
            pass

    with pytest.raises(TypeError, match=r"Plain\(\) takes no arguments"):
        Plain(1)
    assert (Named("x"), vars(Taking(cls=1))) == ("x", {})
    program = Taking(given := Plain())
    given = weakref.ref(given)
    assert given() is not None
    del program
    assert given() is None


def test_a_growing_attribute_differs_at_each_step(lm):
    class Growing(wb.Controller):
        def __init__(self):
            self.seen, self.keys = [], set()

        def step(self, seq):
            self.keys.add(len(self.seen))
            self.seen.append(len(self.seen))
            return wb.Sample()

    debugger = lm.debug(Growing(), "a", max_tokens=15, seed=0)
    finished(debugger)
    assert debugger.attributes["seen"] == "[..., 9, 10, 11, 12, 13, 14], 15 items"
    assert debugger.attributes["keys"].endswith(", 15 items")


def test_a_base_class_that_was_run_again_alone_is_named(lm, cell):
    cell(BANNING.format(start=0))
    debugger = stepped(lm, cell("class Child(Ban): pass").Child("c"), 1)
    cell(BANNING.format(start=1))
    with pytest.raises(wb.InputError, match="Child still derives from the old Ban"):
        debugger.step()


def test_unrelated_definitions_and_data_are_no_edit(lm, cell):
    debugger = stepped(lm, cell(BANNING.format(start=0) + "def other(): pass").Ban("c"), 3)
    debugger.selected = 1
    cell("def other(): return 1\ncalls = []")
    debugger.step()
    assert len(debugger.run.text) == 4
