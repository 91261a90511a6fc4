"""CSV and TSV files as examples. Python's csv module writes them, from numbers that are known."""

import csv
import gzip
import io
import json
import random
import re
import unicodedata
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import spool
from support import cli, model

pytestmark = pytest.mark.usefixtures("folder")

CLEAN = "a,b,label\n1.5,-2,dog\n0.25,1234.5,café\n3,40000,dog\n"
X = np.float32([[1.5, -2], [0.25, 1234.5], [3, 40000]])
NUMBERED = CLEAN.replace("dog", "1").replace("café", "0")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


@cache
def trainer(inputs="float[n, 2] x", loss="cross_entropy"):
    """Of a model that takes these inputs, and has three outputs."""
    first = inputs.split("]")[1].split(",")[0]
    text = f"""m ({inputs}) => (float[n, 3] y) {{
        real = Cast<to = 1>({first})
        flat = Flatten(real)
        mean = ReduceMean<axes = [1]>(flat)
        y = Mul(mean, w)
    }}"""
    return spool.Trainer(model(text, w=np.ones(3, np.float32)), loss=loss)


def read(content, inputs="float[n, 2] x", loss="cross_entropy", name="t.csv", **options):
    """The dataset, its inputs and its target."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    data = trainer(inputs, loss).open(name, **options)
    return data, *data.take(range(len(data)))


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def indexed(text, name):
    lines = text.splitlines()
    return "".join(f"{i - 1 if i else name},{line}\n" for i, line in enumerate(lines))


SAME = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "spaces around commas": CLEAN.replace(",", " , "),
    "tabs after commas": CLEAN.replace(",", ",\t"),
    "decimal commas": GERMAN,
    "decimal commas with tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": each_line(GERMAN, lambda s: '"' + s.replace(";", '", "') + '"'),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("40000", '"40,000"'),
    "thousands points": GERMAN.replace("1234", "1.234").replace("40000", "40.000"),
    "thousands spaces": GERMAN.replace("1234", "1\xa0234").replace("40000", "40\u202f000"),
    "thousands apostrophes": CLEAN.replace("1234", "1'234").replace("40000", "40\u2019000"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "other spellings": CLEAN.replace("1.5", "+15E-1").replace("0.25", ".25").replace("3,", "3.,"),
    "no-break spaces": CLEAN.replace(",", "\xa0,\xa0"),
    "sep line": "sep=;\n" + GERMAN,
    "sep line of another kind": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16le": CLEAN.encode("utf-16le"),
    "utf-16be": CLEAN.encode("utf-16be"),
    "utf-16le with a mark": ("\ufeff" + CLEAN).encode("utf-16le"),
    "utf-16be with a mark": ("\ufeff" + CLEAN).encode("utf-16be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(GERMAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "title": "Pets\n" + CLEAN,
    "padded title": "Pets of 2024,,\n,,\n" + CLEAN,
    "title as wide as the table": "Pets, by size, in May\n" + CLEAN,
    "title with the other delimiter": "Pets, 2024\n" + GERMAN,
    "title with quotes": '"Best" pets\n"Two\nlines"\n' + CLEAN,
    "details with numbers": "Year,2024\nRows,3\n\n" + CLEAN,
    "comments": '# made by x,"y\n# version,2,3\n' + CLEAN,
    "header as a comment": "# " + CLEAN,
    "numpy's savetxt": "# " + CLEAN.replace(",", " "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n , ,\n  \n"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiter in some rows": CLEAN.replace("dog", "dog,"),
    "empty columns": each_line(CLEAN, lambda s: "," + s.replace(",", ",,")),
    "named empty column": CLEAN.replace("\n", ",\n").replace("label,", "label,notes"),
    "case and spaces in names": CLEAN.replace("a,b,label", ' A ,"b ",LABEL\t'),
    "spaces around classes": CLEAN.replace("dog", '" dog "', 1),
    "index": indexed(CLEAN, ""),
    "index that was read and saved": indexed(CLEAN, "Unnamed: 0"),
    "target first": each_line(CLEAN, lambda s: ",".join(np.roll(s.split(","), 1))),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_reads_as_the_clean_one(form):
    data, inputs, target = read(SAME[form])
    assert_array_equal(inputs["x"], X, strict=True)
    assert_array_equal(target, np.int64([1, 0, 1]), strict=True)
    assert list(data.classes) == ["café", "dog"]
    assert [name.lower() for name in data.columns] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (NUMBERED, {}),
        (NUMBERED.replace(",1\n", ",1.0\n"), {}),
        (CLEAN.replace("dog", "TRUE").replace("café", "False"), {}),
        (NUMBERED, {"classes": ["cat", "dog"]}),
        (CLEAN.replace("dog", "3.0").replace("café", "7"), {"classes": ["7", "3"]}),
        (CLEAN.replace("dog", "NA").replace("café", "na"), {"classes": ["na", "NA"]}),
        (BODY, {}),
        (BODY.replace("dog", "y").replace("café", "n"), {}),
        (GERMAN.partition("\n")[2], {}),
        ("Pets,,\n# of 2024\n" + BODY, {}),
        (BODY, {"target": "Column 3"}),
        ("0,1,label\n" + BODY, {}),
        ("400,410,kind\n" + BODY, {"target": "kind"}),
        ("0,1,2\n" + BODY, {"target": "2"}),
        (indexed("0,1,2\n" + BODY, ""), {"target": "2"}),
        (indexed(CLEAN, "id"), {"columns": ["A", "b "]}),
        ("b,a,label\n-2,1.5,1\n1234.5,.25,0\n4e4,3,1", {"columns": ["a", "b"]}),
        (CLEAN.replace("\n", ',"1|2|3;4\n5 6"\n'), {"columns": ["a", "b"]}),
        (CLEAN.replace("\n", ",|100000|200000|300000|\n"), {"columns": ["a", "b"]}),
    ],
)
def test_headers_and_labels(text, options):
    _, inputs, target = read(text, **options)
    assert_array_equal(inputs["x"], X)
    assert_array_equal(target, [1, 0, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;b;y\n1,234;1;0\n" + "2;1;0\n" * 2000 + "0,5;1;0", 1.234),
        ("a;b;y\n1,234;0,5;0\n" + "2;1;0\n" * 2000 + "0.5;1;0", 1234),
        ("a;b;y\n1,234;1;0\n1,000,000;1;0", 1234),
        ("a;b;y\n1,234;0,5;0", 1.234),
        ("a;b;y\n-1.234;0,5;0", -1234),
        ("a;b;y\n0,234;1;0", 0.234),
        ("a;b;y\n1,234E2;1;0", 123.4),
        ("a;b;y\n1.234.567,5;1;0", 1234567.5),
        ("a,b,y\n1.234,1,0", 1.234),
        ("a\tb\ty\n1.234\t1\t0", 1.234),
        ("a,b,y\n1e-400,1,0", 0),
        ("a,b,y\n3.4028235e38,1,0", np.finfo(np.float32).max),
        ("a,b,y\ntrue,1,0", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_a_number_means(text, expected):
    assert read(text)[1]["x"][0, 0] == np.float32(expected)


def workbook():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return file.getvalue()


AT = "'t.csv', row 3, column 'a': "
REFUSED = [
    (CLEAN.replace("0.25", ""), AT + "the cell is empty"),
    *[
        (CLEAN.replace("0.25", cell), AT + f"'{cell}' is not a finite number")
        for cell in ["NA", "NaN", "-inf", "#DIV/0!"]
    ],
    *[
        (CLEAN.replace("0.25", f'"{cell}"'), AT + f"'{cell}' is not a number")
        for cell in ["big", "5%", "$5", "(5)", "5-", "--5", "0x10", "1.2.3", "1,23,4", "1 2", "1e"]
    ],
    (CLEAN.replace("0.25", "4e38"), AT + "'4e38' is beyond the range of f32"),
    (CLEAN.replace("0.25", "1e999"), AT + "'1e999' is beyond the range of f32"),
    (CLEAN.replace("0.25", '"0,25"'), AT + "'0,25' is written for a decimal comma, and row 2"),
    (CLEAN.replace("0.25", '"0.25'), AT + "a quote is not closed"),
    (CLEAN.replace("0.25", '"0.25').replace("3,", '"3",'), AT + "a quote is not closed"),
    ("a;b;y\n1;1;0\n1,234;1;0", AT + "'1,234' could be 1.234 or 1234"),
    ("a;b;y\n1;1;0\n1.234;1;0", AT + "'1.234' could be 1.234 or 1234"),
    ('a,b,y\n1,1,0\n"1,234",1,0', AT + "'1,234' could be"),
    (CLEAN.replace("0.25", "0,25"), "row 3, column 4: the row has 4 cells, and the header has 3"),
    (CLEAN.replace("0.25,", ""), "row 3, column 'label': the row has 2 cells"),
    ("a,,b,y\n1,,2,0\n1,5,2,0", "row 3, column 2: '5' is in a column that has no name"),
    (CLEAN.replace("1.5,-2", "NA,NA"), "row 2, column 'a': 'NA'"),
    (CLEAN.replace("1.5,-2", "cm,kg"), "row 2, column 'a': 'cm'"),
    (BODY.replace("1.5,-2", "NA,NA"), "row 1, column 'column 1': 'NA'"),
    (BODY.replace("1.5", "x"), "row 1, column 'column 1': 'x'"),
    (f"```\n{CLEAN}```", "row 6, column 'b': the row has only '```'"),
    (CLEAN + CLEAN, "row 5, column 'a': 'a' is not a number"),
    ('Pets\r\n\r\na,b,y\r\n1,2,"c\r\nd"\r\n\r\n1,x,e', "row 7, column 'b'"),
    ("label,a,b\ncat,1,2\ndog,3,4\nTotal,4,6\n\n", "row 4, column 'label': 'Total' marks"),
    (CLEAN.replace("b,", "A ,"), "row 1: columns 1 and 2 are both called 'A'"),
    (NUMBERED.replace(",0\n", ",0.5\n"), "row 3, column 'label': '0.5' is not a whole number"),
    (NUMBERED.replace(",0\n", ",cat\n"), "row 3, column 'label': 'cat' is not a number"),
    (CLEAN.replace("café", "1"), "row 3, column 'label': '1' is a number, and 'dog' in row 2"),
    (CLEAN.replace("café", ""), "row 3, column 'label': the cell is empty"),
    (CLEAN.replace("café", "N/A"), "row 3, column 'label': 'N/A' is a missing value"),
    (CLEAN.replace("dog", "CAFÉ"), "row 3, column 'label': 'café' differs only in case"),
    (CLEAN.replace("label", "kind"), "which column to predict; the columns are 'a', 'b', 'kind'"),
    (CLEAN.replace("b,", "y,"), "any of 'y', 'label' could be it"),
    (indexed(CLEAN, "id"), "takes 2 columns, but there are 3: 'id', 'a', 'b'. Choose among"),
    ("0,1,2\n" + NUMBERED.partition("\n")[2], "row 1 could be the header or an example"),
    ("400,410,kind\n" + BODY * 10, "row 1 could be the header or an example"),
    ("a,b,label\n", "no examples below the header in row 1"),
    ("\n,,\n", "'t.csv': the file is empty"),
    ("", "'t.csv': the file is empty"),
    (workbook(), "'t.csv': it is a workbook"),
    (X.tobytes(), "binary file"),
    (CLEAN.encode() + "1,2,café".encode("cp1252"), "row 5 is not in UTF-8"),
    (CLEAN.encode("utf-16")[:-1], "row 4 is not text in UTF-8 or UTF-16LE"),
    (gzip.compress(CLEAN.encode())[:-9], "cut short"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[row[1] for row in REFUSED])
def test_refusals(content, message):
    with pytest.raises(spool.Error, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"target": "kind"}, "no column 'kind'; the columns are 'a', 'b', 'label'"),
        (BODY, {"target": "3"}, "there is no header, so the columns are 'column 1', "),
        (CLEAN, {"classes": ["cat", "dog"]}, "row 3, column 'label': 'café' is not one of"),
        (CLEAN, {"mean": [1, 2, 3]}, "the mean has 3 numbers"),
        (CLEAN, {"std": [1, 0]}, "column 'b' cannot be scaled"),
        ("a,b,y,note\n1,2,0,\n1,5,2,0,", {"columns": ["a", "b"]}, "row 3, column 5: the row has"),
        ("a,b,y\n1,2,$3", {"loss": "mse"}, "row 2, column 'y': '$3' is not a number"),
        ("a,b,y\n1,2,1e39", {"loss": "mse"}, "'1e39' is beyond the range of f32"),
        (CLEAN, {"inputs": "int64[n, 2] x"}, "row 2, column 'a': '1.5' is not a whole number"),
        ("a,y\n256,0", {"inputs": "uint8[n, 1] x"}, "'256' is beyond the range of u8"),
        (f"a,y\n{2**63},0", {"inputs": "int64[n, 1] x"}, "that fits i64"),
        ("a,y\n70000,0", {"inputs": "float16[n, 1] x"}, "beyond the range of f16"),
        (CLEAN, {"inputs": "float[n, h, w] x"}, "a table cannot fill input 'x'"),
        (CLEAN, {"inputs": "float[n, 1] a, float[n, 1] c"}, "no column is called as input 'c'"),
    ],
)
def test_refusals_that_depend_on_the_model_or_the_options(text, options, message):
    with pytest.raises(spool.Error, match=re.escape(message)):
        read(text, **options)


def test_a_label_out_of_range_is_refused_by_its_row():
    Path("t.csv").write_text("Pets\n\na,b,label\n1,2,0\n\n3,4,7\n")
    with pytest.raises(spool.Error, match=re.escape("'t.csv', row 6, column 'label'")):
        trainer().fit("t.csv", epochs=1)


def test_columns_fill_the_input_in_its_shape_and_type():
    numbers = np.int64([[2**63 - 1, -(2**63), 2**53 + 1, 0, -1, 7]])
    text = "a,b,c,d,e,f,y\n" + ",".join(map(str, numbers[0])) + ".0,0"
    for sizes in ["n, 2, 3", "n, rows, 3"]:
        inputs = read(text, f"int64[{sizes}] x")[1]
        assert_array_equal(inputs["x"], numbers.reshape(1, 2, 3), strict=True)
    assert_array_equal(read("a,y\n0.1,0", "double[n, 1] x")[1]["x"], [[0.1]], strict=True)


def test_several_inputs_take_columns_by_name():
    text = "note,Size_1,id,size_2,y\nfine,1.5,7,2.5,0"
    inputs = read(text, "float[n, 2] size, int32[n] id")[1]
    assert_array_equal(inputs["size"], np.float32([[1.5, 2.5]]), strict=True)
    assert_array_equal(inputs["id"], np.int32([7]), strict=True)


def test_several_targets():
    text = "p,a,q,b,r\n0.5,1,1.5,2,2.5"
    _, inputs, target = read(text, loss="mse", target=["r", "p", "q"])
    assert_array_equal(inputs["x"], [[1, 2]])
    assert_array_equal(target, [[2.5, 0.5, 1.5]])


def test_mean_and_std():
    inputs = read(CLEAN, mean=[1, 100], std=[3])[1]
    assert_array_equal(inputs["x"], np.float32((np.float64(X) - [1, 100]) / 3))


def test_numbers_are_rounded_as_python_rounds_them():
    rng = random.Random(0)
    cells = [
        f"{rng.uniform(-1, 1) * 10 ** rng.randrange(16):.{rng.randrange(16)}f}" for _ in range(5000)
    ]
    text = "a;y\n" + "".join(f"{cell};0\n" for cell in cells)
    for mark in ".,":
        inputs = read(text.replace(".", mark), "double[n, 1] x")[1]
        assert inputs["x"].ravel().tolist() == [float(cell) for cell in cells]


def test_later_files_are_read_as_the_first_was():
    Path("first.csv").write_text(CLEAN, "utf-8")
    Path("later.csv").write_text("LABEL;note;B;A\ndog;x;2,5;1\n")
    fitted = trainer.__wrapped__()
    fitted.fit("first.csv", epochs=1, mean=1)
    inputs, target = fitted.open("later.csv").take([0])
    assert_array_equal(inputs["x"], [[0, 1.5]])
    assert_array_equal(target, [1])


def run(text, sizes="n, 2", status=0, **preparation):
    """Gives the table to a model that was trained with `preparation`, and returns its input."""
    proto = model(f"m (float[{sizes}] x) => (float[{sizes}] y) {{ y = Identity(x) }}")
    metadata = {f"spool.data.{key}": json.dumps(value) for key, value in preparation.items()}
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, "m.onnx")
    Path("t.csv").write_text(text, "utf-8")
    done = cli("run", "m.onnx", "--input", "x=t.csv", "-o", "y.npy", status=status)
    return done.stderr if status else np.load("y.npy")


@pytest.mark.parametrize(
    ("text", "preparation"),
    [
        ("1.5,-2", {}),
        ("a,b\n1.5,-2", {}),
        ("x,y\n1.5,-2", {}),
        ("a,label,b\n1.5,dog,-2", {}),
        ("a,kind,b\n1.5,,-2", {"target": ["kind"]}),
        ("B;note;A\n-2;x;1,5", {"columns": ["a", "b"], "target": ["label"]}),
        ("1.5,-2", {"columns": ["b", "a"]}),
        ("410,400\n-2,1.5", {"columns": ["400", "410"]}),
        ("dog,1.5,-2", {"columns": ["column 2", "column 3"]}),
        ("1.5,-2", {"columns": ["column 2", "column 3"]}),
        ("x1,z,x2\n2.5,0,1", {"columns": ["x1", "z", "x2"], "mean": [1, 2, 3]}),
    ],
)
def test_a_table_as_an_input(text, preparation):
    assert_array_equal(run(text, **preparation), [[1.5, -2]])


def test_an_input_of_one_column_with_decimal_commas():
    assert_array_equal(run("size\n1,5\n2\n0,25\n", "n, 1"), [[1.5], [2], [0.25]])


def test_an_input_that_lacks_a_column():
    message = run("a,c\n1,2", status=1, columns=["a", "b"])
    assert "'t.csv': there is no column 'b'; the columns are 'a', 'c'" in message


def random_table(rng, rows, width):
    """A table in a random dialect, and its numbers and classes."""
    delimiter, mark = rng.choice(",;\t|"), rng.choice(".,")
    group = rng.choice(["", "", " ", "\xa0", "'", ".,".replace(mark, "")])
    names = rng.sample(["cat", "Éclair", "a,b", "c;d", 'say "hi"', "two\nlines", "x|y", "y"], 3)
    classes = [rng.choice(names) for _ in range(rows)]
    numbers = [
        [round(rng.uniform(-1, 1) * 10 ** rng.randrange(7), rng.randrange(5)) for _ in range(width)]
        for _ in range(rows)
    ]
    numbers[rng.randrange(rows)][rng.randrange(width)] = 0.5  # Settles the decimal mark.

    def spell(number):
        text = f"{number:,}".removesuffix(".0")
        return text.translate({ord(","): group, ord("."): mark})

    table = [[*map(spell, row), name] for row, name in zip(numbers, classes, strict=True)]
    if rng.random() < 0.8:
        table.insert(0, [*(f"size {i}" for i in range(width)), rng.choice(["label", " Class"])])
        if rng.random() < 0.3:
            table = [[i or "", *row] for i, row in enumerate(table)]
    if rng.random() < 0.3:
        title = rng.choice(["Report", "Sizes, 2024; final", "# by hand"])
        table.insert(0, [title] + [""] * rng.choice([0, width]))
    padding = [""] * rng.choice([0, 0, 1, 3])
    table = [row + padding for row in table]
    for _ in range(rng.randrange(3)):
        table.insert(rng.randint(0, len(table)), [""] * rng.choice([0, width + 1]))

    ending = rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = []
    for row in table:
        file = io.StringIO()
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(file.getvalue().removesuffix("\r\n"))
    text = ending.join(lines) + rng.choice(["", ending])
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16le", "utf-16be", "cp1252"])
    return text.encode(encoding), numbers, classes


def test_random_dialects():
    for seed in range(600):
        rng = random.Random(seed)
        width = rng.choice([1, 2, 5])
        content, numbers, classes = random_table(rng, rng.choice([1, 2, 3, 10, 60]), width)
        data, inputs, target = read(content, f"float[n, {width}] x")
        assert_array_equal(inputs["x"], np.float32(numbers), err_msg=repr(content))
        assert [data.classes[label] for label in target] == classes, content
        assert list(data.classes) == sorted(set(classes), key=str.encode)


def test_damaged_tables_are_read_or_refused():
    refusals = []
    for seed in range(800):
        rng = random.Random(seed)
        content = bytearray(random_table(rng, 4, 2)[0])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(content) + 1)
            content[at : at + rng.choice([0, 1, 20])] = bytes([rng.choice(b'",;\n\r#.-e 0\xff')])
        try:
            assert np.isfinite(read(bytes(content))[1]["x"]).all()
        except spool.Error as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 800
    assert [message for message in refusals if not message.startswith("'t.csv'")] == []


def test_a_table_too_large_for_a_buffer():
    numbers = np.random.default_rng(0).normal(size=(30_000, 2)).astype(np.float32)
    text = "a;b;y\n" + "".join(f"{a};{b};é{i % 3}\n" for i, (a, b) in enumerate(numbers.tolist()))
    _, inputs, target = read(gzip.compress(text.replace(".", ",").encode("utf-16"), 1), name="t.gz")
    assert_array_equal(inputs["x"], numbers)
    assert_array_equal(target, np.arange(len(numbers)) % 3)
