import gzip
from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from volgrid import InputError
from volgrid.formats.tables import read_names, read_table

CLEAN = "item_id,x,label\na,1.5,méniscus\nb,2,cyst\n"


def table_of(tmp_path, content, name="t.csv", required=("item_id", "x")):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name, required)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("t.csv", CLEAN.replace(",", ";").replace(".", ",").encode()),
        ("t.CSV", 'Boxes, final\n\n Item ID ,X,Label,\n\na , 1.5,méniscus ,\n,,,\n Item ID ,X,Label,\nb,2,"cyst",'),
        ("t.csv", f"```csv\n{CLEAN}```\n"),
        ("t.csv", f"{CLEAN}Total,3.5,\n\n"),
        ("t.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        (
            "t.jsonl",
            '{"item_id": "a", "x": 1.5, "label": "méniscus"}\r\n\r\n{"label": "cyst", "x": "2", "item_id": "b"}',
        ),
        (
            "t.json",
            '{"rows": [{"Item ID": "a", "x": 1.5, "label": "méniscus"}, {"Item ID": "b", "x": 2, "label": "cyst"}]}',
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, content):
    table = table_of(tmp_path, content, name)
    assert table.ids("item_id").to_list() == ["a", "b"]
    assert (table.numbers("x").tolist(), table.text("label").to_list()) == ([1.5, 2], ["méniscus", "cyst"])


@pytest.mark.parametrize("rows", [1, 900])
@pytest.mark.parametrize(
    ("label", "encoding"),
    [(label, encoding) for label in ("≥5", "опухоль", "腫瘍", "é") for encoding in ("utf-8", "utf-16")],
)
def test_the_encodings_that_the_manual_names(tmp_path, label, encoding, rows):
    table = table_of(tmp_path, ("item_id,x,label\n" + f"a,1,{label}\n" * rows).encode(encoding))
    assert table.text("label").to_list() == [label] * rows


def test_a_spreadsheet_with_a_title(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in (["My boxes"], [], ["Item ID", "X", "Date"], [7, 1.5, date(2024, 2, 1)], [], [8, 2, date(2024, 3, 4)]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["item_id", "x"])
    assert (table.ids("item_id").to_list(), table.dates("date")[0], table.lines.tolist()) == (
        ["7", "8"],
        date(2024, 2, 1),
        [4, 6],
    )


@pytest.mark.parametrize(
    "text",
    ["2024-02-13", "13/02/2024", "2/13/24", "13 Feb 2024", "February 13th, 2024", "20240213", "2024-02-13T10:00:00"],
)
def test_dates(tmp_path, text):
    assert table_of(tmp_path, f'item_id,x\na,"{text}"').dates("x") == [date(2024, 2, 13)]


@pytest.mark.parametrize(
    "text", ["1,040.25", "1.040,25", "1\xa0040,25", "1 040.25", "1040,25", "\uff11\uff10\uff14\uff10.25"]
)
def test_numbers(tmp_path, text):
    assert table_of(tmp_path, f"item_id;x\na;{text}").numbers("x").tolist() == [1040.25]


@pytest.mark.parametrize(
    ("rows", "numbers"),
    [("a;1.250;7.5\nb;98;1", [1.25, 98]), ("a;1.250;7,5\nb;9.5;1", [1.25, 9.5]), ("a;1.250;left, 2", [1.25])],
)
def test_a_point_that_nothing_puts_in_doubt_is_decimal(tmp_path, rows, numbers):
    assert table_of(tmp_path, f"item_id;x;y\n{rows}").numbers("x").tolist() == numbers


def test_accents_are_composed_except_in_paths(tmp_path):
    table = table_of(tmp_path, "item_id,x,path\ncase\u0301,1,case\u0301.nii")
    assert (table.ids("item_id").to_list(), table.text("path").to_list()) == (["cas\xe9"], ["case\u0301.nii"])


def test_a_table_on_a_later_sheet(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Exported from the registry"])
    book.create_sheet("empty")
    for name, state in (("old", "hidden"), ("new", "visible"), ("other", "visible")):
        sheet = book.create_sheet(name)
        sheet.sheet_state = state
        sheet.append(["item_id", "x"])
        sheet.append([name, 1.5])
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["item_id", "x"]).ids("item_id").to_list() == ["new"]
    with pytest.raises(InputError, match=r"no column 'y' .found: item_id, x."):
        read_table(tmp_path / "t.xlsx", ["item_id", "y"])


def test_lists(tmp_path):
    table = table_of(tmp_path, 'item_id,x\na,"[""p"", null, ""q;r""]"\nb,p; q | r\nc,')
    assert table.lists("x").to_list() == [["p", "q;r"], ["p", "q", "r"], None]


@pytest.mark.parametrize(
    ("content", "method", "message"),
    [
        ('item_id,x\n"a\nb",1\nc,one', "numbers", "line 4: x 'one' is not a finite number"),
        ("item_id;x\na;1,234", "numbers", "line 2: x '1,234' could have a decimal or a thousands comma"),
        ("item_id;x\na;1,5\nb;1.250", "numbers", "line 3: x '1.250' could have a decimal or a thousands point"),
        ("item_id;x\na;1.250\nb;2.000,5", "numbers", "line 2: x '1.250' could have a decimal or a thousands point"),
        ("item_id;x;y\na;98;71,5\nb;250.000;70", "numbers", "line 3: x '250.000' .* since y has decimal commas"),
        ("item_id,x\na,01/02/2024", "dates", "could have the day or the month first"),
        ("item_id,x\na,1.5", "integers", "not a whole number"),
        ("item_id,x\na,maybe", "flags", "neither yes nor no"),
        ("item_id,x\na,[1", "lists", "line 2: x '.1' is not valid JSON"),
        ("item_id,x\na,1\nb,1", "ids", "line 3: x '1' repeats line 2"),
        ("item_id,x\na,", "text", "line 2: x is empty"),
        ("item_id,x\na,1,5", "text", "line 2: more cells than the 2 headings"),
        ("item_id,x,X\na,1,2", "text", "two columns are named 'x'"),
        ("item_id,y\na,1", "text", "no column 'x' .found: item_id, y."),
        (b"\x89PNG\0\0\1", "text", "t.csv: "),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, content, method, message):
    with pytest.raises(InputError, match=message):
        getattr(table_of(tmp_path, content), method)("x")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(st.text('ab,;"\n\t é', max_size=8), min_size=1, max_size=5), st.sampled_from([",", ";", "\t"]))
def test_any_text_survives_quoting(tmp_path, texts, separator):
    frame = pl.DataFrame({"item_id": np.arange(len(texts)), "x": texts})
    written = frame.write_csv(separator=separator, quote_style="non_numeric")
    assert table_of(tmp_path, written).verbatim("x").fill_null("").to_list() == texts


def test_answers_with_lines_commas_and_markdown(tmp_path):
    texts = ["One, two, three, four.\n| item id | x | size | side |\n|---|---|---|---|\n```", 'It is 2" wide;\n\nso, B']
    content = pl.DataFrame({"item_id": ["a", "b"], "x": texts}).write_csv()
    for required in (("item_id", "x"), ()):
        table = table_of(tmp_path, content, required=required)
        assert (table.verbatim("x").to_list(), table.lines.tolist()) == (texts, [2, 6])


def test_a_space_after_the_separator_and_a_stray_quote_mark(tmp_path):
    table = table_of(tmp_path, 'item_id, x, label\nk, 2, "cyst, small"\nm, 3, 2" cyst\nn, 4, 3" cyst')
    assert table.text("label").to_list() == ["cyst, small", '2" cyst', '3" cyst']


@pytest.mark.parametrize("rest", ["", "\n", "\nc,d\n", '\nc,"d"\ne,f'])
def test_a_quote_that_is_not_closed_is_refused_with_its_line(tmp_path, rest):
    with pytest.raises(InputError, match="line 3: a quotation mark is not closed"):
        table_of(tmp_path, f'item_id,x\na,1\nb,"cyst{rest}')


@pytest.mark.parametrize(
    "content",
    [
        b"1.2.3\n\nfile_4.h5",
        '"1.2.3";;\r\n file_4.h5;;\r\n'.encode("utf-16"),
        b"```csv\n1.2.3\nfile_4.h5\n```\n",
        b"Test scans\n# Exported: 2024-01-01\n1.2.3\nfile_4.h5\nKnee data\n",
        b"sep=;\n1.2.3\nfile_4.h5\nTotal\n",
        b"Scans\nof the test set\nnote,SeriesUID\nblurred,1.2.3\n,file_4.h5\n",
    ],
)
def test_a_list_of_names_gains_none_from_its_layout(tmp_path, content):
    (tmp_path / "names.csv").write_bytes(content)
    assert read_names(tmp_path / "names.csv", "seriesuid") == ["1.2.3", "file_4.h5"]


@pytest.mark.parametrize("line", ["scan1 scan2", "b,blurred", "Exported: 2024-01-01"])
def test_a_line_that_is_not_one_name_is_refused(tmp_path, line):
    (tmp_path / "names.csv").write_text(f"a\n{line}\n")
    with pytest.raises(InputError, match=r"names\.csv, line 2: .* is not one name"):
        read_names(tmp_path / "names.csv", "seriesuid")


@pytest.mark.parametrize("rows", [1, 2, 500])
@pytest.mark.parametrize(("label", "encoding"), [("опухоль", "cp1251"), ("Ödem", "cp1252"), ("腫瘍", "shift_jis")])
def test_a_code_page_is_refused_and_never_garbled(tmp_path, label, encoding, rows):
    with pytest.raises(InputError, match="CSV UTF-8"):
        table_of(tmp_path, ("item_id,x,label\n" + f"a,1,{label}\n" * rows).encode(encoding))
