"""The package as users get it: installed outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **environment):
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    return done


def test_an_installed_wheel_runs_with_its_bundled_configs(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", str(ROOT))  # The wheel, from the sdist.
    [wheel] = Path("dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", str(wheel))
    site = str(tmp_path / "site")
    where = run(sys.executable, "-c", "import lightning_graphtrust as g; print(g.__file__)", PYTHONPATH=site)
    assert where.stdout.startswith(site)

    fit = ("fit", "-c", "callbacks/privacy.yaml", "--trainer.max_epochs", "2")
    done = run(sys.executable, "site/bin/graphtrust", *fit, PYTHONPATH=site, PYTHONIOENCODING="cp1252")
    assert "warning" not in done.stderr.lower() and "ε = 8" in done.stdout
    assert json.loads(Path("runs/1/report.json").read_text(encoding="utf-8"))["privacy"]["epsilon"] <= 8


def test_help_answers_without_importing_torch():
    done = run(sys.executable, "-X", "importtime", "-m", "lightning_graphtrust", "--help")
    assert "forget" in done.stdout and "torch" not in done.stderr
