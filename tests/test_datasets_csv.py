"""One small table, saved in the ways that spreadsheets save it."""

import math
import sys

import pytest

from knnkern.datasets import DataFileError, load
from knnkern.datasets.numbers import parse_number

CLEAN = "größe,pay,kind\n1.5,1200,café\n-2,30.25,NA\n4,5,café\n"
EXPECTED = [([-2, 30.25], "NA"), ([1.5, 1200], "café"), ([4, 5], "café")]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", label="kind", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return load(tmp_path / "table.csv", label, **options)

    return read


def rows(dataset):
    samples = dataset.X_train.tolist() + dataset.X_test.tolist()
    return sorted(zip(samples, dataset.y_train.tolist() + dataset.y_test.tolist(), strict=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        CLEAN.replace("NA\n", "NA\n  \n , ,\n"),
        CLEAN.replace("NA", "NA,,,,"),
        CLEAN.replace("kind", "Kind,,"),
        CLEAN.replace("1200", '"$1,200.00"').replace("-2", "(2)").replace("1.5", "150%"),
        "Pay by kind,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        ",größe,pay,kind\n0,1.5,1200,café\n1,-2,30.25,NA\n2,4,5,café",
        '"kind","größe","pay"\n"café","1,5","1200"\n"NA","-2","30,25"\n"café","4","5"\n',
    ],
)
def test_every_spelling_gives_the_same_table(read, text, encoding):
    dataset = read(text, encoding)
    assert rows(dataset) == EXPECTED
    assert dataset.column_names == ("größe", "pay")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("30.25", "lots"), "line 3, column 'pay' holds 'lots'"),
        (CLEAN.replace("30.25", ""), "line 3, column 'pay' is empty"),
        (CLEAN.replace("30.25", "NaN"), "line 3, column 'pay' holds 'NaN'"),
        (CLEAN.replace("30.25", "inf"), "line 3, column 'pay' holds 'inf'"),
        (CLEAN.replace("30.25", "2024-01-02"), "line 3, column 'pay' holds '2024-01-02'"),
        (CLEAN.replace("30.25", '"30,25"'), "line 3, column 'pay' holds '30,25'.*decimal mark"),
        (CLEAN.replace("30.25", "30,25"), "line 3, column 4 holds 'NA', but has no heading"),
        (CLEAN.replace("NA", " "), "line 3, column 'kind' is empty"),
        (CLEAN[:-8], "line 4, column 'pay' is empty"),
        ('Title\n\n"a\nb",kind\n1,"x\ny"\n\n?,x\n', r"line 8, column 'a b' holds '\?'"),
        ("a,name,kind\n1,Ann,x\n2,Bo,y\n", "line 2, column 'name' .* --ignore"),
        (CLEAN.replace("kind", "sort"), "no column 'kind'; its columns are 'größe', 'pay', 'sort'"),
        (CLEAN.replace("pay", "kind"), "2 columns named 'kind'"),
        ("a;kind\n1.234;x\n5;y\n", "line 2 holds '1.234'.*--decimal"),
        ('a,kind\n5,y\n"1,234",x\n', "line 3 holds '1,234'.*--decimal"),
        ("a,kind\n", "no rows"),
        ("a,kind\n1,x\n", "one row"),
        ("", "is empty"),
        ("kind\nx\n", "no columns"),
    ],
)
def test_faults_name_the_column_and_line(read, text, message):
    with pytest.raises(DataFileError, match=f"table.csv: .*{message}"):
        read(text)


def test_without_a_label_the_columns_are_listed(read):
    with pytest.raises(DataFileError, match="needs --label COLUMN; its columns are 'größe'"):
        read(CLEAN, label=None)


def test_a_missing_extra_gives_the_mend(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "bs4", None)
    with pytest.raises(DataFileError, match=r"pip install 'knnkern\[study\]'"):
        read(CLEAN)


def test_ignored_columns_may_hold_anything(read):
    dataset = read("name,a,kind\nAnn,1,x\n,2,y\n", ignore=["name"])
    assert rows(dataset) == [([1], "x"), ([2], "y")]


@pytest.mark.parametrize(("decimal", "value"), [(".", 1.234), (",", 1234)])
def test_the_decimal_option_settles_a_doubt(read, decimal, value):
    assert rows(read("a;kind\n1.234;x\n0;y\n", decimal=decimal))[1] == ([value], "x")


@pytest.mark.parametrize(("cells", "labels"), [("10 -2", [10, -2]), ("007 7", ["007", "7"])])
def test_only_plain_whole_labels_become_numbers(read, cells, labels):
    dataset = read("a,kind\n1,{}\n2,{}\n".format(*cells.split()))
    assert [label for _, label in rows(dataset)] == labels


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        ("1\N{NO-BREAK SPACE}234,5 €", ",", 1234.5),
        ("1'234.5", ".", 1234.5),
        ("12,34,567", ".", 1234567),
        ("\N{MINUS SIGN}.5", ".", -0.5),
        ("-$5", ".", -5),
        ("1,5E+03", ",", 1500),
        ("7 %", ",", 0.07),
        ("TRUE", ".", 1),
    ],
)
def test_formatted_numbers(cell, decimal, value):
    assert parse_number(cell, decimal) == value


@pytest.mark.parametrize("cell", ["", ".", "-", "1,5", "0,123", "1.2.3", "1 2", "1_000", "(-1)"])
def test_near_numbers_are_not_guessed(cell):
    assert math.isnan(parse_number(cell, "."))
