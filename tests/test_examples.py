"""The code that the README and examples/ show."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.parametrize(
    ("name", "claim"),
    [("private", "(ε = 2, δ = 1e-05)"), ("certified", "majority vote of MyGNN"), ("forgetting", "bit for bit")],
)
def test_an_example_runs_and_learns(name, claim, capsys):
    variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert claim in capsys.readouterr().out
    if name == "certified":
        assert variables["smoothing"].result.certified_accuracy[1] > 0.7
    else:
        assert variables["trainer"].callback_metrics["test_accuracy"] > 0.7


@pytest.mark.parametrize("path", ["examples/project.py", "tests/plain.py"])
def test_the_plain_projects_import_nothing_of_ours(path):
    assert not re.search(r"^\s*(from|import) lightning_graphtrust", (ROOT / path).read_text(), re.MULTILINE)


def test_the_readme_example(capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(code, {})
    assert "differentially private" in capsys.readouterr().out


def test_the_readme_commands(graphtrust, real_data):
    lines = re.findall(r"^graphtrust (.*)", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE)
    private, sharded, forgotten, verified = (graphtrust(line) for line in lines)
    assert "ε = 2" in private.out and "Certified" in sharded.out and "unconditional" in forgotten.out
    assert "bit for bit" in verified.out
    assert not any("warning" in output.err for output in (private, sharded, forgotten, verified))
