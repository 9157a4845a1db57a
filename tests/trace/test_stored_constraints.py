"""Version 3 of the run format, which has composed constraints and what classes made of a text."""

import json
import re
import zipfile
from pathlib import Path

import pydantic
import pytest
import tiny
from lark.indenter import PythonIndenter

import workbench as wb

FIXTURE = Path(__file__).parent.parent / "fixtures" / "version-3.run"
"""`composed()`, saved in version 3. It is never written again."""
BLOCK = """
start: "a" _NEWLINE _INDENT "b" _NEWLINE _DEDENT
_NEWLINE: /\\n */
%declare _INDENT _DEDENT
"""


class Even(pydantic.BaseModel):
    n: int = pydantic.Field(ge=1, le=2)

    @pydantic.field_validator("n")
    @classmethod
    def check(cls, n):
        if n % 2:
            raise ValueError("it is odd")
        return n


def toy():
    return tiny.uniform([*'{}"n: 12;.ab\n', "<call>"])


def composed():
    """Some outputs are complete, and the class refuses the others."""
    unused = wb.Grammar(BLOCK, indenter=PythonIndenter())
    unused = "?" + (unused | wb.JsonSchema({"type": "object"}, extra_keys=False))
    head = wb.Token("<call>") + wb.Choices(["a", "b"]).named("x").repeat(2, 2, separator=";")
    constraint = head + unused.optional() + (wb.Until(".") & ".") + wb.Typed(Even).named("even")
    options = {"stop": re.compile("b{3}"), "max_retries": 0, "score_forced": True}
    return toy().generate(constraint=constraint, n=6, seed=0, **options)


def version(path):
    return json.loads(zipfile.ZipFile(path).read("workbench-run.json"))["version"]


@pytest.mark.parametrize("stored", ["fixture", "now"])
def test_a_composed_run_opens_whole_with_plain_values_and_the_classs_verdicts(stored, tmp_path):
    fresh, path = composed(), FIXTURE
    if stored == "now":
        fresh.save(path := tmp_path / "a.run")
        wb.Run.load(path).save(path)
    loaded = wb.Run.load(path)
    assert version(path) == 3
    assert loaded.settings["stop"] == [re.compile("b{3}")]
    assert {output.complete for output in fresh.outputs} == {True, False}
    for old, new in zip(loaded.outputs, fresh.outputs, strict=True):
        assert (old.tokens, old.escaped, old.complete) == (new.tokens, new.escaped, new.complete)
        if new.complete:
            assert new.captures["even"] == Even(n=2)
            assert old.captures == new.captures | {"even": {"n": 2}}
        else:
            with pytest.raises(wb.ConstraintError, match="it is odd"):
                _ = old.value


@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ({"constraint": wb.Regex("a") + wb.Choices(["b"]), "score_forced": True}, 1),
        ({"constraint": wb.JsonSchema(Even)}, 1),
        ({"constraint": wb.Regex("a") + "b"}, 3),
        ({"constraint": wb.JsonSchema({"type": "object"}, extra_keys=False)}, 3),
        ({"constraint": wb.Grammar('start: "a"', lexer="longest")}, 3),
        ({"stop": re.compile("a", re.IGNORECASE)}, 3),
    ],
)
def test_only_a_run_that_needs_version_3_is_written_in_it(options, needed, tmp_path):
    run = toy().generate(seed=0, max_tokens=30, **options)
    run.save(tmp_path / "a.run")
    assert version(tmp_path / "a.run") == needed
    loaded = wb.Run.load(tmp_path / "a.run")
    loaded.attach(toy())
    assert loaded.outputs[0].complete == run.outputs[0].complete


def test_score_forced_is_a_saved_setting_only_where_it_is_on():
    assert "score_forced" not in toy().generate(max_tokens=1).settings
    assert toy().generate(max_tokens=1, score_forced=True).settings["score_forced"] is True
