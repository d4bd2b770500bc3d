"""A file as people really save it reads like a clean one."""

import gzip
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import data_of

ROWS = [["area", "town", "price"]] + [
    [f"{40 + 7.25 * i}", ["北京", "上海", "广州"][i % 3], f"{1000.5 + 310.25 * i**1.5:.2f}"]
    for i in range(24)
]
TABLE = "task=table", "dataset.path=t.csv", "dataset.target=price"


def text(rows=ROWS, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def cells(change):
    return [ROWS[0], *([change(area), town, change(price)] for area, town, price in ROWS[1:])]


def read(name, *overrides):
    data = data_of("task=table", f"dataset.path={name}", "dataset.target=price", *overrides)
    return (
        [name.lower() for name in data.schema.inputs],
        data.dropped,
        np.hstack(list(data.x.values())).tolist(),
        np.hstack(list(data.y.values())).tolist(),
    )


@pytest.fixture
def clean():
    Path("clean.csv").write_bytes(text().encode())
    return read("clean.csv")


VARIANTS = {
    "tabs": text(separator="\t"),
    "pipes": text(separator="|"),
    "aligned": text(separator="   "),
    "decimal commas": text(cells(lambda cell: cell.replace(".", ",")), ";"),
    "quoted decimal commas": text(cells(lambda cell: f'"{cell.replace(".", ",")}"')),
    "thousands": text(cells(lambda cell: f'"{float(cell):,}"')),
    "german thousands": text(
        cells(lambda cell: f"{float(cell):_}".replace(".", ",").replace("_", ".")), ";"
    ),
    "currency": text(cells(lambda cell: f"${cell}")),
    "windows": text(end="\r\n"),
    "old mac": text(end="\r"),
    "spaces": text(separator=" , "),
    "empty rows": "\n" + text(ROWS[:5]) + "\n,,\n  \n" + text(ROWS[5:]) + "\n\n",
    "title": "House prices\n\n" + text(),
    "padded title": "Prices,,\nexported today,,\n,,\n" + text(),
    "title with commas": "Houses, flats, and more\n" + text(),
    "separator hint": "sep=;\n" + text(separator=";"),
    "upper case": text([[name.upper() for name in ROWS[0]], *ROWS[1:]]),
    "units": text([ROWS[0], ["m²", "", "EUR"], *ROWS[1:]]),
    "two rows of labels": text([ROWS[0], ["A", "B", "C"], ["m²", "", ""], *ROWS[1:]]),
    "trailing separator": text(end=",\n"),
    "row names": text([ROWS[0], *([str(i), *row] for i, row in enumerate(ROWS[1:]))]),
    **{encoding: text().encode(encoding) for encoding in ("utf-8-sig", "utf-16", "gbk")},
}


@pytest.mark.parametrize("name", VARIANTS)
def test_text_variants(clean, name):
    content = VARIANTS[name]
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read("t.csv") == clean


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_leaves_no_doubt(encoding):
    Path("t.csv").write_bytes(text().encode(encoding))
    assert "encoding" not in str(data_of(*TABLE).notes)


def test_labels_are_named_but_a_mistake_is_no_label(refused):
    Path("t.csv").write_bytes(VARIANTS["units"].encode())
    assert "'m², EUR'" in str(data_of(*TABLE).notes)
    assert "row 2" in refused(*TABLE, "dataset.label_rows=0")
    for row in (["l0", "Paris", ""], ["***", "北京", "***"]):
        Path("t.csv").write_bytes(text([ROWS[0], row, *ROWS[1:]]).encode())
        assert "row 2" in refused(*TABLE)


def test_the_error_for_an_unknown_gap_gives_the_key(refused):
    Path("t.csv").write_bytes(text([*ROWS[:5], ["***", "北京", "7"], *ROWS[5:]]).encode())
    hint = refused(*TABLE).split('"')[1]
    assert hint == "dataset.missing_values=['***']"
    assert "Filled 1 missing number" in str(data_of(*TABLE, hint, "dataset.val=0").notes)


def test_parquet_and_xlsx(clean):
    frame = pd.read_csv(io.StringIO(text()))
    frame.to_parquet("t.parquet")
    book = openpyxl.Workbook()
    book.active.append(["About"])
    book.active.append(["These are prices."])
    sheet = book.create_sheet("data")
    for row in (["Prices"], [], list(frame), *frame.to_numpy().tolist()):
        sheet.append(row)
    book.save("t.xlsx")
    assert read("t.parquet") == read("t.xlsx") == clean
    sheet["A5"] = "#DIV/0!"
    book.save("t.xlsx")
    assert read("t.xlsx", "dataset.missing=drop")[1] == 1


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", b"", "holds no table"),
        ("t.csv", b"x,price\n", "fewer than two rows"),
        ("t.csv", b'x,price\n1,"1,234"\n2,"2,345"\n3,"3,456"\n', "dataset.decimal"),
        ("t.csv", b"x,price\n1,2\n2,3,4\n3,4\n5,6\n", "'2,3,4' has 3 cells"),
        ("t.csv", b"x,x,price\n1,2,3\n2,3,5\n", "2 columns named 'x'"),
        ("t.csv", b"x,price\n1,2\ninf,3\n2,5\n", "row 3, column 'x'"),
        ("t.csv", b"who,price\na,2\nb,3\nTotal,5\n", "totals"),
        ("t.csv", b"x,price\n1,2\n2,7\n4,1\n3,9\n10,19\n", "totals"),
        ("t.csv", b"x;price\n1;12.500\n2;48.200\n", "dataset.decimal"),
        ("t.csv", b"x,price\n1%,2\n12,3\n5%,5\n", "lacks the %"),
        ("t.csv", b"x,price\n1,2\n2,3\n4,7\nSource: me,\n", "remove the row"),
        ("t.csv", bytes(range(256)), "not text"),
        ("t.xlsx", b"x,price", "Cannot read"),
        ("t.parquet", b"x,price", "Cannot read"),
    ],
)
def test_what_cannot_be_read_is_explained(refused, name, content, words):
    Path(name).write_bytes(content)
    assert words in refused("task=table", f"dataset.path={name}", "dataset.target=price")


@pytest.mark.parametrize(
    ("name", "encoding", "given"),
    [
        ("año", "cp1252", "null"),
        ("Fläche £", "cp1252", "null"),
        ("Größe", "cp1252", "null"),
        ("hyvää", "cp1252", "null"),
        ("温度", "gbk", "null"),
        ("PM浓度", "gbk", "null"),
        ("温度", "utf-16-le", "null"),
        ("año", "utf-16-be", "null"),
        ("цена", "cp1251", "cp1251"),
    ],
)
def test_a_few_letters_in_a_header_keep_their_encoding(name, encoding, given):
    Path("t.csv").write_bytes(f"{name},y\n1,2.5\n2,3\n4,7\n".encode(encoding))
    data = data_of(
        "task=table", "dataset.path=t.csv", "dataset.target=y", f"dataset.encoding={given}"
    )
    assert data.schema.inputs == [name]


def test_a_gap_late_in_a_long_file_is_still_a_gap():
    Path("t.csv").write_text("x,price\n" + "1,2.5\n2,3.5\n3,1.5\n" * 100_000 + "NA,1\n1.5,1\n")
    data = data_of("task=table", "dataset.path=t.csv", "dataset.target=price")
    assert (data.dropped, data.schema.inputs) == (0, ["x", "x=(blank)"])


def test_compressed_files_and_parquet_folders(clean, refused):
    Path("t.csv.gz").write_bytes(gzip.compress(text().encode()))
    frame = pd.read_csv(io.StringIO(text()))
    Path("parts").mkdir()
    frame[:10].to_parquet("parts/0.parquet")
    frame[10:].to_parquet("parts/1.parquet")
    Path("parts/_SUCCESS").touch()
    assert read("t.csv.gz") == read("parts") == clean
    assert "is a folder" in refused("task=table", "dataset.path=.", "dataset.target=price")


def test_the_user_names_the_separator(clean, refused):
    Path("t.csv").write_text(text(separator=":"), encoding="utf-8")
    assert read("t.csv", "dataset.separator=:") == clean
    assert "one ASCII" in refused("task=table", "dataset.path=t.csv", "dataset.separator=ab")


def test_numbers_lined_up_before_a_tab():
    Path("t.data").write_text("".join(f'{i}.5   {i % 3}   {i * i}\t"a b {i}"\n' for i in range(9)))
    data = data_of("task=table", "dataset.path=t.data", "dataset.target=column1")
    assert data.schema.inputs == ["column2", "column3"]


@pytest.mark.parametrize("rows", [30, 150_000])
@pytest.mark.parametrize("row", ['4,9,"big sale', '4,"9,big sale', '4,9,"big\n5,6,"sale'])
def test_an_open_quote_is_refused_by_row(refused, rows, row):
    above = "".join(f"{i},{i}.5,note\n" for i in range(11))
    Path("t.csv").write_text(f"x,price,note\n{above}{row}\n" + "1,2.5,a long note\n" * rows)
    message = refused("task=table", "dataset.path=t.csv", "dataset.target=price")
    assert "row 13" in message and "opens a quote" in message


def test_quoted_line_breaks_may_start_late():
    plain, broken = "1,2.5,a rather long note\n2,4,b\n" * 80_000, '3,1,"a\nb"\n' * 150_000
    Path("t.csv").write_text(f"x,price,note\n{plain}{broken}")
    data = data_of("task=table", "dataset.path=t.csv", "dataset.target=price")
    assert sum(map(len, data.y.values())) == 310_000


def test_a_workbook_is_read_as_it_looks():
    book = openpyxl.Workbook()
    book.active.append(["x", "price"])
    book.active.append([1, -5])
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("data")
    sheet.append(["x", "mixed", "rooms", "town", "price"])
    for i in range(6):
        sheet.append([1.001 + i, 2.125 if i else "0,5", f"1,{i}", "ab"[i // 3], i**2])
    sheet.merge_cells("D2:D4")
    book.active = sheet
    book.save("t.xlsx")
    chosen = "dataset.features=[x,mixed,town]", "dataset.val=0", "dataset.test=0"
    names, _, x, _ = read("t.xlsx", *chosen)
    assert names == ["x", "mixed", "town=b"]
    assert [row[:2] for row in x] == [[1.001, 2.001], [0.5, 2.125], [0, 0]]
