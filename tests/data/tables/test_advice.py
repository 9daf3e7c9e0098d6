"""One error lists every problem, and the flags that end it give the right graph."""

import json
import shlex

import pandas as pd
import pytest
from table_files import write

N = 30
RING = [(i, (i + 7) % N) for i in range(N)]


def csv(name, frame, **options):
    pd.DataFrame(frame).to_csv(name, index=False, **options)


@pytest.fixture
def second_attempt(graphtrust):
    """The first error, and what inspect reads with the flags on its last line."""

    def run(*flags):
        line = ["inspect", "--nodes", "n.csv", "--edges", "e.csv", *flags]
        error = graphtrust(line, 1).err
        assert "The tables load with these flags:" in error
        return error, json.loads(graphtrust([*line, *shlex.split(error.splitlines()[-1]), "--json"]).out)

    return run


def test_a_gephi_export_with_five_problems(second_attempt, graphtrust):
    people = {"Id": range(N), "Label": [f"Person {i}" for i in range(N)], "timeset": ""}
    people |= {
        "it's a bio": [f"about topic {i}" for i in range(N)],
        "year": [None, *range(1, N)],
        "team": ["a", "b"] * 15,
    }
    csv("n.csv", people)
    kinds = ["Directed", "Undirected"]
    csv("e.csv", [{"Source": u, "Target": v, "Type": kinds[u % 2], "Id": u, "Label": ""} for u, v in [*RING, (3, 99)]])
    error, facts = second_attempt("--data.label_column", "team")
    assert "5 problems" in error and all(word in error for word in ("'Label'", "bio", "is empty", "'year'", "'99'"))
    assert (facts["nodes"], facts["edges"], [column["name"] for column in facts["columns"]]) == (N, 2 * N, ["year"])
    assert second_attempt()[1]["classes"] == {"a": 15, "b": 15}
    fit = "fit --data TableDataModule --data.nodes n.csv --data.edges e.csv --data.label_column team"
    assert graphtrust(fit, 1).err.splitlines()[-1] == error.splitlines()[-1]


@pytest.mark.parametrize("name", ["id", "account"])
def test_the_column_that_matches_the_edges_is_named(second_attempt, name):
    csv(
        "n.csv", {name: range(5000, 5000 + N), "days": range(100, 100 + N), "flag": [True, False] * 15, "key": range(N)}
    )
    csv("e.csv", [{"from": u, "to": v} for u, v in RING])
    error, facts = second_attempt("--data.label_column", "flag")
    assert "'key' matches every end" in error and "unlisted_nodes" not in error and facts["edges"] == 2 * N


def test_the_columns_that_hold_ids_are_named_as_the_ends(second_attempt):
    csv("n.csv", {"id": range(N), "label": ["x", "y"] * 15})
    csv("e.csv", [{"stars": u % 3, "rater": u, "amount": 2.5, "rated": v} for u, v in RING])
    error, facts = second_attempt()
    assert "source_column rater --data.target_column rated" in error and facts["edges"] == 2 * N


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_are_suggested(second_attempt, first):
    csv("n.csv", [(i % 7 / 4, i % 3 / 2, "xy"[i % 2]) for i in range(N)], header=False)
    csv("e.csv", [(u + first, v + first) for u, v in RING], header=False)
    error, facts = second_attempt()
    assert f"number_rows_from {first}" in error and "duplicate_ids" not in error
    assert (facts["nodes"], facts["edges"], facts["features"], facts["classes"]) == (N, 2 * N, 2, {"x": 15, "y": 15})


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        ("a,1,x\nb,2,y\na,3,y\n", "a,b"),  # Which row is right?
        ("a,1,x\nb,2,y\n", "p,q\nq,r"),  # No edge would be left.
        ("a,1,x\nb,2,y\n", "a,b\nb,a\nA,b"),  # A misspelt id.
        ("a,1,x\nb,2,y\nc,3,x.\n", "a,b"),
    ],
)
def test_no_flag_is_offered_that_would_lose_data(graphtrust, nodes, edges):
    write("n.csv", f"id,size,label\n{nodes}")
    write("e.csv", f"source,target\n{edges}\n")
    assert "--data." not in graphtrust("inspect --nodes n.csv --edges e.csv", 1).err


def test_flags_that_settle_only_some_do_not_promise_more(graphtrust):
    write("n.csv", "id,size,label\na,,x\nb,2,y\na,3,y\n")
    write("e.csv", "source,target\na,b\n")
    error = graphtrust("inspect --nodes n.csv --edges e.csv", 1).err
    assert "2 problems" in error and "load with" not in error and error.endswith("  --data.missing_features flag\n")


@pytest.mark.parametrize(
    ("nodes", "edges", "sizes"),
    [
        ("small_tables/wisconsin.content", "small_tables/wisconsin.cites", (265, 1703, 5, 0)),
        ("small_tables/email-Eu-core-department-labels.txt", "small_tables/email-Eu-core.txt", (1005, 1, 42, 0)),
        ("small_tables/political-books-nodes.csv", "small_tables/political-books-edges.csv", (105, 1, 3, 0)),
        ("nba/nba.csv", "nba/nba_relationship.txt", (403, 96, 2, 90)),
        ("twitch/PTBR/musae_PTBR_target.csv", "twitch/PTBR/musae_PTBR_edges.csv", (1912, 3, 2, 0)),
    ],
)
def test_published_files_load_by_the_second_attempt(second_attempt, real_data, nodes, edges, sizes):
    write("n.csv", (real_data / nodes).read_bytes())
    write("e.csv", (real_data / edges).read_bytes())
    facts = second_attempt()[1]
    assert (facts["nodes"], facts["features"], len(facts["classes"]), facts["unlabelled"]) == sizes
