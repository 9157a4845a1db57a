"""Files as people save them give the table of the clean one, or an error that names the cause."""

import csv
import io
import json
import random

import openpyxl
import pandas as pd
import pytest

import workbench as wb

ROWS = [
    {"prompt": 'Café, or "thé"; why?', "id": "007", "answer": "NA"},
    {"prompt": "two\nlines ", "id": "1.50", "answer": ""},
]


def written(rows=ROWS, header=None, **options):
    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n"} | options)
    writer.writerows([header or rows[0], *(row.values() for row in rows)])
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def reading(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return wb.read_dataset(tmp_path / name, **options).to_dict("records")

    return reading


AS_SAVED = {
    "clean": written(),
    "bom": written().encode("utf-8-sig"),
    "utf-16": written(delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": written().encode("utf-16-be"),
    "utf-32 with no mark": written().encode("utf-32-le"),
    "windows": written(delimiter=";").replace("\n", "\r\n"),
    "declared": "sep=|\n" + written(delimiter="|"),
    "all quoted": written(quoting=csv.QUOTE_ALL),
    "blank rows": "\n" + written(lineterminator="\r\n").replace("\r\n", "\n,,\n\n"),
    "empty columns": written(lineterminator="\r\n").replace("\r\n", ",,\n"),
    "title": "My prompts\n" + written(),
    "padded title": "My prompts;;\n;;\n" + written(delimiter=";"),
    "title with a comma": "Prompts, March\n\n" + written(),
    "title with another delimiter": "Prompts, March\n\n" + written(delimiter=";"),
    "headers": written(header=[" Prompt", "ID ", "\N{NO-BREAK SPACE}Answer"]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_csv_file_gives_its_cells_as_typed(read, form):
    assert read("a.csv", AS_SAVED[form]) == ROWS


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.slow
def test_random_tables_come_back_whole(read, delimiter):
    rng = random.Random(delimiter)
    for _ in range(60):
        names = ["prompt", "b", "c"][: rng.randint(2, 3)]
        cell = lambda: "x" + "".join(rng.choices('a1 ,;|\t"\né', k=rng.randint(0, 6)))  # noqa: E731
        rows = [{name: cell() for name in names} for _ in range(rng.randint(1, 5))]
        assert read("a.csv", written(rows, delimiter=delimiter)) == rows


def test_the_other_formats_give_the_same_table(read):
    lines = "\r\n\r\n".join(json.dumps({k.upper(): v for k, v in row.items()}) for row in ROWS)
    book, workbook = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["A title"],
        [],
        [*ROWS[0]],
        [ROWS[0]["prompt"], 7, "NA"],
        [ROWS[1]["prompt"], 1.5],
    ]:
        book.active.append(row)
    book.active["B4"].number_format, book.active["B5"].number_format = "000", "0.00"
    book.create_sheet("unused")
    book.save(workbook)
    files = {
        "a.tsv": written(delimiter="\t"),
        "a.jsonl": lines,
        "lines.json": lines,
        "list.jsonl": json.dumps(ROWS),
        "a.JSON": json.dumps(ROWS, indent=1).encode("utf-16"),
        "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
        "columns.json": json.dumps(pd.DataFrame(ROWS).to_dict("list")),
        "a.parquet": pd.DataFrame(ROWS, index=[5, 3]).to_parquet(),
        "a.xlsx": workbook.getvalue(),
    }
    assert {name: read(name, content) for name, content in files.items()} == dict.fromkeys(
        files, ROWS
    )


def test_files_of_prompts_alone(read):
    expected = [{"prompt": "a; b"}, {"prompt": '"c" d\N{LINE SEPARATOR}e '}]
    assert read("a.txt", 'a; b\r\n\r\n"c" d\N{LINE SEPARATOR}e \n') == expected
    assert read("a.tsv", 'Prompt\na; b\n"c" d\N{LINE SEPARATOR}e \n') == expected
    assert read("a.json", json.dumps([row["prompt"] for row in expected])) == expected
    assert read("a.csv", "prompt\nYes; no.\nWhy?\n") == [{"prompt": "Yes; no."}, {"prompt": "Why?"}]


def test_a_missing_key_does_not_turn_whole_numbers_into_floats(read):
    found = read("a.jsonl", '{"a": 1, "b": [2]}\n{"b": [3]}')
    assert repr(found) == "[{'a': 1, 'b': [2]}, {'a': None, 'b': [3]}]"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "a,b\n1,2\n1,2,3\n", "line 3 has 3 cells, but the header on line 1 has 2"),
        ("a.csv", 'a,b\n"x\ny",2\n1\n', "line 4 has 1 cells"),
        ("a.csv", "prompt\nYes, please.\nNo.\n", "line 2 has 2 cells"),
        ("a.csv", 'a,b\n1,"open\n2,3\n', "starts on line 2 has a stray or unclosed quote"),
        ("a.csv", "a,b;c\n1,2;3\n", "delimiter="),
        ("a.csv", "a,A \n1,2\n", "line 1 has two columns named 'a'"),
        ("a.csv", "a,b\n1,2\na,b\n3,4\n", "line 3 repeats the header"),
        ("a.csv", "Why?,Because.\nHow?,So.\n", "line 1 reads like data"),
        ("a.csv", "Prompts\n\nprompt\nHi\n", "may be a title or the header"),
        ("a.csv", "prompt\nHello, world\nBye, now\n", "line 1 may be a title or the header"),
        ("a.csv", "# exported today\n# by me\nprompt\nHi\n", "line 1 may be a title"),
        ("a.csv", "My prompts\nprompt\nHi there\n", "line 1 may be a title"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.csv", "\n", "empty"),
        ("a.jsonl", '{"a": 1}\n{"a": 2,}\n', "line 2, column"),
        ("a.jsonl", '{"a": 1}\n\n[2]\n', "line 3 is"),
        ("a.json", '[{"a": 1, "a": 2}]', "'a' comes twice"),
        ("a.json", '{"train": [{"a": 1}], "test": [{"a": 2}]}', "several tables"),
        ("a.xlsx", "a,b", "no xlsx workbook"),
        ("a.parquet", "a,b", "no Parquet file"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, name, content, message):
    with pytest.raises(wb.FileError, match=f"{name}: .*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Dzień dobry, proszę o pomoc", "cp1250"),
        ("Привет, как дела?", "cp1251"),
        ("Grüße aus München, 5 €", "cp1252"),
        ("Günaydın, nasılsın? Teşekkürler", "cp1254"),  # noqa: RUF001
        ("こんにちは、元気ですか", "cp932"),
        ("你好今天天氣怎麼樣", "cp950"),
    ],
)
def test_a_windows_file_is_read_with_a_warning_that_names_the_guess(read, text, encoding):
    data, rows = f"prompt;id\n{text};1\n".encode(encoding), [{"prompt": text, "id": "1"}]
    with pytest.warns(wb.WorkbenchWarning, match="a.csv .*guess.*encoding='") as seen:
        assert read("a.csv", data) == rows
    assert [warning.filename for warning in seen] == [__file__]
    named = str(seen[0].message).split("'")[1]
    assert read("a.csv", data, encoding=named) == rows


@pytest.mark.parametrize(
    "text",
    [
        "é",
        "a\x1b[31mred",
        "+AGEAYgBj-",
        "GIF89a is",
        '<meta charset="cp1251">',
        "a" * 300_000 + "é",
    ],
    ids=lambda text: ascii(text[:9]),
)
def test_utf_8_is_read_with_no_warning(read, text):
    assert read("a.txt", text) == [{"prompt": text}]


def test_a_stray_byte_in_utf_8_is_not_passed_over(read):
    data = "a\né\n".encode() + b"\xe9\n"
    with pytest.warns(wb.WorkbenchWarning, match="not valid Unicode"):
        read("a.csv", data)
    with pytest.raises(wb.FileError, match="line 3 is not utf-8"):
        read("a.csv", data, encoding="utf-8")


def test_an_option_settles_what_was_ambiguous(read):
    assert read("a.csv", "a,b;c\n1,2;3\n", delimiter=";") == [{"a,b": "1,2", "c": "3"}]
    assert read("a.csv", "Prompts\n\nprompt\nHi\n", header_line=3) == [{"prompt": "Hi"}]
    assert read("a.dat", "да".encode("cp1251"), format="txt", encoding="cp1251") == [
        {"prompt": "да"}
    ]
    with pytest.raises(wb.InputError, match="sheet= does not apply"):
        read("a.csv", "a\n1", sheet="x")


def test_a_workbook_with_two_sheets_or_a_bare_formula_is_not_guessed_at(read):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for sheet, cell in [(book.active, "=1+1"), (book.create_sheet("more"), 2)]:
        sheet.append(["a"])
        sheet.append([cell])
    book.save(data)
    assert read("a.xlsx", data.getvalue(), sheet="more") == [{"a": "2"}]
    for options, message in [({}, "choose one with sheet="), ({"sheet": "Sheet"}, "formula in A2")]:
        with pytest.raises(wb.FileError, match=message):
            read("a.xlsx", data.getvalue(), **options)
