"""However a table is saved, it gives the same graph or a message that names the cause."""

import gzip
import io
import re
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import EDGES, IDS, NODES, assert_same_graph, load, named_edges, write

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.data.tables.columns import Dialect
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.times import read_times


def lines(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def quoted(text, delimiter=","):
    return lines(text, lambda line: delimiter.join(f'"{cell}"' for cell in line.split(",")))


def header(text, change):
    first, rest = text.split("\n", 1)
    return change(first) + "\n" + rest


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=dict.fromkeys(("id", "source", "target"), str), keep_default_na=False)


def width(text):
    return text.split("\n")[0].count(",")


SPELLINGS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "aligned with tabs": lambda text: quoted(text, " \t "),
    "pipes": lambda text: text.replace(",", "|"),
    "aligned with spaces": lambda text: lines(quoted(text, "   "), lambda line: f"  {line} "),
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: quoted(text).replace(".", ","),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n", 2) + "  \n" + "," * width(text) + "\n\n",
    "title": lambda text: "Customers, by id\nExported 2024-05-01\n\n" + text,
    "padded title": lambda text: "Customers" + "," * width(text) + "\n" + text,
    "comments": lambda text: "# A graph\n" + text + "# The end\n",
    "joined files": lambda text: text + text.split("\n")[0] + "\n",
    "header in capitals": lambda text: header(text, str.upper),
    "stray spaces": lambda text: text.replace(",", " , "),
    "trailing delimiter": lambda text: lines(text, lambda line: line + ","),
    "all quoted": quoted,
    "quoted after a space": lambda text: quoted(text, ", "),
    "row numbers": lambda text: frame(text).to_csv(),
    "Parquet": lambda text: frame(text).to_parquet(),
    "DataFrame": frame,
    "DataFrame with an index": lambda text: frame(text).set_index(text.split(",")[0]),
    "categorical DataFrame": lambda text: frame(text).astype("category"),
    "Arrow": lambda text: pa.table(frame(text)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_ordinary_spelling_gives_the_same_graph(spelling):
    change = SPELLINGS[spelling]
    assert_same_graph(load(change(NODES), change(EDGES), weight_column="weight"), load(weight_column="weight"))


def test_the_clean_tables_give_the_right_values():
    data = load(weight_column="weight", scaling="none", categories={"city": ["Paris", "Köln", "New York"]})
    assert data.node_ids == IDS and data.class_names == ["churn", "stay"]
    assert data.graph.x[:3].tolist() == [[31, 1204.5, 1, 1, 0, 0], [45, -20.25, 0, 0, 1, 0], [28, 0.5, 1, 0, 0, 1]]
    assert data.graph.y.tolist() == [1, 0, 1, -1, 0, 1, 0, 1]
    listed = {(u, v): float(w) for u, v, w in (line.split(",") for line in EDGES.splitlines()[1:])}
    assert named_edges(data) == listed | {(v, u): w for (u, v), w in listed.items()}


def test_tables_without_headers_are_read_by_position():
    nodes, edges = (text.split("\n", 1)[1] for text in (NODES, EDGES))
    bare = load(nodes, edges, label_column=-1, weight_column="2")
    assert_same_graph(bare, load(weight_column="weight"))
    with pytest.raises(GraphTrustError, match=r"has no header.*Set label_column to a position from 0 to 5"):
        load(nodes, edges)


@pytest.mark.parametrize(
    "edges",
    [
        "a b\nb c\n",
        "user,friend\na,b\nb,c\n",
        "Dst,Src\nb,a\nc,b\n",
        ",0,1\n0,a,b\n1,b,c\n",
        "edge,from,to\nc,a,b\na,b,c\n",
        "# Directed graph: friends\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\na\tb\nb\tc\n",
        "source,target\na,b\nb,c\n",
    ],
)
def test_the_ends_of_an_edge_are_found(edges):
    data = load("id,label\na,x\nb,y\nc,x\nsource,y\ntarget,x\n", edges, directed=True)
    assert set(named_edges(data)) == {("a", "b"), ("b", "c")}


def test_a_record_that_holds_a_usual_name_is_no_header():
    data = load("the,x\nid,y\nfrom,x\nto,y\n", "the,id\nfrom,to\n", directed=True)
    assert set(named_edges(data)) == {("the", "id"), ("from", "to")}


def test_a_first_row_that_could_be_either_is_refused():
    nodes = "name,0,kind\n" + "".join(f"n{i},{i},{'xy'[i % 2]}\n" for i in range(12))
    with pytest.raises(GraphTrustError, match=r"row 1: .* could be a header or a record. Set nodes_header"):
        load(nodes, "n0,n1\n", id_column=0, label_column=2)
    assert len(load(nodes, "n0,n1\n", id_column=0, label_column=2, nodes_header=True).node_ids) == 12


@given(st.lists(st.text("abéüßø€’©中文🙂½Ã¼", min_size=1, max_size=4), min_size=1, max_size=4))
def test_no_encoding_garbles_text(words):
    text = "id,label\n" + "".join(f"{word},1\n" for word in words)
    for encoding in ("utf-8", "utf-16"):
        assert read_table(write("t", text.encode(encoding)), names=["id"]).columns[0].cells.to_pylist() == words


def test_one_accent_late_in_a_file_is_enough():
    text = "id,label\n" + "".join(f"n{i},1\n" for i in range(20_000)) + "Šimon’s café,2\n"
    for encoding in ("utf-8", "cp1252"):
        assert read_table(write("t", text.encode(encoding))).columns[0].cells[-1].as_py() == "Šimon’s café"


@pytest.mark.parametrize(("encoding", "word"), [("shift_jis", "東京"), ("cp1251", "Москва"), ("utf-16-le", "zoë")])
def test_other_encodings_can_be_named(encoding, word):
    path = write("t", f"id,label\n{word},1\n".encode(encoding))
    assert read_table(path, dialect=Dialect(encoding=encoding)).columns[0].cells.to_pylist() == [word]


def numbers(delimiter, cells, decimal=None):
    text = f"id{delimiter}v\n" + "".join(f'n{i}{delimiter}"{cell}"\n' for i, cell in enumerate(cells))
    return read_numbers(read_table(write("t", text), dialect=Dialect(decimal=decimal), names=["id"]).columns[1])


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        (",", ["1,234", "1,234.5", "−3", "+1E2"], [1234, 1234.5, -3, 100]),
        (";", ["1.234", "1.234,5", "1\xa0000"], [1234, 1234.5, 1000]),
        (";", ["1,234", "0,5"], [1.234, 0.5]),
        (";", ["1.234", "0.5", "1'000"], [1.234, 0.5, 1000]),
        ("\t", ["1.234", "Yes", "FALSE", "NA"], [1.234, 1, 0, np.nan]),
    ],
)
def test_numbers_as_people_write_them(delimiter, cells, expected):
    np.testing.assert_array_equal(numbers(delimiter, cells), expected)


@pytest.mark.parametrize(
    ("delimiter", "cell", "other", "as_point", "as_comma"),
    [(";", "1.234", "2", 1.234, 1234), (",", "1,234", "2", 1234, 1.234)],
)
def test_a_number_with_two_readings_needs_the_option(delimiter, cell, other, as_point, as_comma):
    with pytest.raises(GraphTrustError, match=rf"row 2, column 'v': '{cell}' has two readings.*Set decimal"):
        numbers(delimiter, [cell, other])
    assert (
        numbers(delimiter, [cell, other], ".")[0] == as_point and numbers(delimiter, [cell, other], ",")[0] == as_comma
    )


def test_one_decimal_comma_does_not_silently_change_other_rows():
    with pytest.raises(GraphTrustError, match=r"'1.234' has two readings"):
        load("id\tv\tw\tlabel\na\t1.234\t1\tx\nb\t2.5\t0,5\ty\n", "a\tb\n")


def times(values, date_format=None):
    return read_times(read_table(pd.DataFrame({"t": values})).columns[0], date_format)


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%b %d, %Y", "%d %B %Y", "%d-%b-%y"],
)
def test_dates_in_any_spelling(form):
    days = [datetime(2024, 2, 1, tzinfo=timezone.utc), datetime(2023, 12, 25, tzinfo=timezone.utc)]
    for values in ([day.strftime(form) for day in days], days):
        found = times([*values, None])
        np.testing.assert_array_equal(found.values, [*(day.timestamp() for day in days), np.nan])
        assert found.dated


def test_times_of_day_zones_and_numbers():
    noon = datetime(2024, 2, 13, 12, tzinfo=timezone.utc).timestamp()
    assert set(times(["2024-02-13T14:00:00+02:00", "2024-02-13 12:00", "2/13/2024 12:00 PM"]).values) == {noon}
    assert times(["01/02/2024"], "%d/%m/%Y").values == [datetime(2024, 2, 1, tzinfo=timezone.utc).timestamp()]
    years = times(["1999", "2000.5"])
    assert years.values.tolist() == [1999, 2000.5] and not years.dated


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024' could have the day or the month first. Set date_format"),
        (["13/02/2024", "02/13/2024"], "'02/13/2024' has the month first, but other rows"),
        (["24/02/13"], "does not show which part is the year"),
        (["2024-02-30"], "'2024-02-30' is not a date"),
        (["2024-02-01", "May"], "row 1, column 't': 'May' is not a date"),
        (["1", "2", "soon"], "'soon' is not a number"),
    ],
)
def test_doubtful_dates_are_refused(values, message):
    with pytest.raises(GraphTrustError, match=re.escape(message)):
        times(values)


def test_a_folder_of_parquet_parts():
    Path("parts").mkdir()
    frame(NODES)[:3].to_parquet("parts/0.parquet")
    frame(NODES)[3:].to_parquet("parts/1.parquet")
    assert_same_graph(load(Path("parts")), load())
