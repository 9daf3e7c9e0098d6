"""Every command and snippet of the tutorials, run in order as a reader would."""

import json
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def follow(page, graphtrust):
    """The snippets' variables, and what each command printed, by its name."""
    variables, printed = {}, {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S):
        if language == "python":
            exec(code, variables)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *words = shlex.split(line)
            assert (language, program) == ("sh", "graphtrust")
            printed[words[0]] = " ".join(graphtrust(words).out.split())
    return variables, printed


def test_from_two_files_to_a_checked_receipt(graphtrust):
    _, printed = follow("docs/tutorial.md", graphtrust)
    assert all(line in printed["fit"] for line in ("Test ", "Private ", "ε = 4", "Certified ", "Forgets "))
    assert "ε stays 4" in printed["forget"] and "forgotten nodes left out: 1" in printed["update"]
    assert "the node 'c0007' was forgotten" in printed["verify"]
    report = json.loads(Path("run/report.json").read_text(encoding="utf-8"))
    assert report["test"]["accuracy"] > 0.88 and report["certificates"]["distilled"]["certified_accuracy"]["1"] > 0.78
    assert {path.name for path in Path("for_auditor").iterdir()} == {"chain.json", "receipts"}
    assert Path("model/model.safetensors").exists()


def test_an_existing_project(graphtrust, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    variables, _ = follow("docs/tutorial-existing-project.md", graphtrust)
    assert variables["privacy"].result.epsilon <= 4 and variables["certificate"].result.certified_accuracy[2] > 0.6
    assert variables["receipt"].guarantee == "unconditional" and "bit for bit" in capsys.readouterr().out
    assert "ε" in Path("report/report.html").read_text(encoding="utf-8")
