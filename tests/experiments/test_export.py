"""Exported text stays text, and exported numbers stay numbers."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
import toys

from workbench.errors import FileError, InputError
from workbench.experiments.export import to_csv, to_latex

FORMULAS = [
    "=1+1",
    "+x",
    "-x",
    "@x",
    "\t=1",
    "\r=1",
    "  =1",
    "\n-1",
    "\0=1",
    "\uff1d1",
    "\tx",
    "-5",
]
HARMLESS = ["a=1", 'say "hi",\r\nthen\n\ngo', "a\0b", "é中🙂", " x", "x;=1", "a\rb", "007", ""]


def written(frame, tmp_path, **options):
    to_csv(frame, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **options))


def rows_of(frame):
    lines = to_latex(frame).splitlines()
    assert [lines[1], lines[3], *lines[-2:]] == [
        r"\toprule",
        r"\midrule",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return [line.removesuffix(r" \\").split(" & ") for line in [lines[2], *lines[4:-2]]]


def everywhere(text):
    return pd.DataFrame({text: [text]}, index=pd.Index([text], name=text))


@pytest.mark.parametrize("text", [*FORMULAS, "'quoted'", "'=1"])
def test_a_formula_is_marked_as_text_in_cells_headers_and_the_index(text, tmp_path):
    assert written(everywhere(text), tmp_path) == [["'" + text] * 2] * 2


@pytest.mark.parametrize("text", HARMLESS)
def test_other_text_survives(text, tmp_path):
    assert written(everywhere(text), tmp_path) == [[text] * 2] * 2
    assert (tmp_path / "a.csv").read_bytes().startswith(b'\xef\xbb\xbf"')


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_text_is_guarded_whatever_its_type(dtype, tmp_path):
    frame = pd.DataFrame({"text": pd.Series(["=1", None], dtype=dtype)})
    assert written(frame, tmp_path) == [["text"], ["'=1"], [""]]


def test_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "x": [-0.123456789, np.nan, -np.inf],
            "seed": [-1, 2**63 - 1, 0],
            "ok": [True, False, True],
        }
    )
    to_csv(frame, tmp_path / "a.csv")
    back = pd.read_csv(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(back, frame, check_exact=True)
    mixed = pd.DataFrame({"x": [np.float32(-1.5), "-x", np.int8(-2)]})
    assert written(mixed, tmp_path, quoting=csv.QUOTE_NONNUMERIC)[1:] == [[-1.5], ["'-x"], [-2]]


def test_half_a_surrogate_pair_is_spelled_out(tmp_path):
    frame = pd.DataFrame({"x": pd.Series(["a\udc80"], dtype=object)})
    assert written(frame, tmp_path)[1] == [r"a\udc80"]
    assert r"a\textbackslash{}udc80" in to_latex(frame, tmp_path / "a.tex")


def test_only_a_meaningful_index_is_written(tmp_path):
    frame = pd.DataFrame({"model": list("aab"), "strategy": list("xyx"), "n": [1, 2, 3]})
    for same in (frame, frame.iloc[[2, 0, 1]], frame.set_index(["model", "strategy"]), frame[:0]):
        assert written(same, tmp_path)[0] == rows_of(same)[0] == ["model", "strategy", "n"]
    assert rows_of(frame.set_index("n"))[:2] == [["n", "model", "strategy"], ["1", "a", "x"]]
    assert rows_of(frame.groupby("model").agg({"n": ["min", "max"]}))[0][1:] == ["n min", "n max"]


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        (r"\input{x}", r"\textbackslash{}input\{x\}"),
        ("5%&$#_", r"5\%\&\$\#\_"),
        ("^^5c~", r"\textasciicircum{}\textasciicircum{}5c\textasciitilde{}"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("a\n\nb\0", r"a\textbackslash{}n\textbackslash{}nb\textbackslash{}x00"),
        ("[1cm]", "{}[1cm]"),
        (" *", "{} *"),
        ("a---b", "a-{}-{}-b"),
        ("é", "é"),
    ],
)
def test_latex_text_stays_text_in_cells_headers_and_the_index(text, escaped):
    assert rows_of(everywhere(text)) == [[escaped] * 2] * 2


def test_no_character_reaches_latex_with_a_meaning():
    allowed = r"\\[#$%&_{}]|\\text[a-z]+\{\}|\\texttt\{\\char34\}|\{\}"
    for (cell,) in rows_of(pd.DataFrame({"x": [chr(code) * 2 for code in range(256)]})):
        rest = re.sub(allowed, "", cell)
        assert rest.isprintable()
        assert not set(rest) & set('\\{}$&#^_~%<>|"`')


@pytest.mark.parametrize(
    "names", [("m", "m_low", "m_high"), ("difference", "low", "high"), ("score", "low", "high")]
)
def test_an_estimate_shares_a_cell_with_its_bounds(names):
    cases = {
        (0.5213, 0.4111, 0.6299): "0.52 [0.41, 0.63]",
        (-0.5, -0.9, -0.1): "$-$0.50 [$-$0.90, $-$0.10]",
        (0.2, 0.0004, 0.4): "0.20 [0.0004, 0.40]",
        (-1e-17, -0.2, 0.2): "0.00 [$-$0.20, 0.20]",
        (0.5, np.nan, np.nan): "0.50",
        (np.inf, np.nan, np.nan): r"$\infty$",
        (np.nan, np.nan, np.nan): "--",
    }
    frame = pd.DataFrame(list(cases), columns=names)
    assert rows_of(frame) == [[names[0]], *([cell] for cell in cases.values())]


def test_a_column_has_the_decimals_that_its_narrowest_interval_needs():
    frame = pd.DataFrame({"m": [0.5, 0.25], "m_low": [0.3, 0.24], "m_high": [0.7, 0.26]})
    assert rows_of(frame)[1:] == [["0.500 [0.300, 0.700]"], ["0.250 [0.240, 0.260]"]]


def test_results_export_the_metrics_that_are_asked_for():
    results = toys.sweep()
    assert results.to_latex() == to_latex(results.summary())
    assert results.to_latex(metrics="tokens") == to_latex(results.summary("tokens"))
    both = results.summary("logprob", "tokens", confidence=0.8)
    assert results.to_latex(metrics=["logprob", "tokens"], confidence=0.8) == to_latex(both)


def test_columns_that_only_look_like_bounds_are_kept():
    frame = pd.DataFrame({"a": ["x"], "a_low": [1], "a_high": [2], "b": [1e-7], "b_low": [12345.6]})
    assert rows_of(frame)[1] == ["x", "1", "2", "1e-07", "12346"]


def test_latex_is_written_where_asked(tmp_path):
    assert to_latex(everywhere("é"), tmp_path / "a.tex") == (tmp_path / "a.tex").read_text("utf-8")


@pytest.mark.parametrize("export", [to_csv, to_latex])
def test_bad_input_is_named(export, tmp_path):
    with pytest.raises(InputError, match=r"DataFrame.*not a list"):
        export([1], tmp_path / "a")
    with pytest.raises(InputError, match="no columns"):
        export(pd.DataFrame(), tmp_path / "a")
    with pytest.raises(InputError, match="path"):
        export(everywhere("a"), "")
    with pytest.raises(FileError, match="cannot write"):
        export(everywhere("a"), tmp_path / "missing" / "a")
    assert not list(tmp_path.iterdir())
