"""Reports and sweeps."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import yaml

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.cli.sweep import Sweep
from lightning_graphtrust.cli.sweep_file import SweepFile
from lightning_graphtrust.core.files import write_atomically, write_json
from lightning_graphtrust.errors import GraphTrustError, require, require_count
from lightning_graphtrust.report import document, page, sharing, summary
from lightning_graphtrust.report.comparison import Comparison, Entry, compare


def report(options: Namespace, _: list[str]) -> None:
    require_count("--radius", options.radius, minimum=0)
    paths = list({path.resolve(): path for path in options.run_dir}.values())
    if len(paths) == 1:
        return _report_one(RunDir(paths[0]), options.out, options.shareable)
    require(not options.shareable, "A comparison rests on test scores and certificates. --shareable takes one run.")
    compared = compare([_entry(RunDir(path), str(path)) for path in paths], options.radius)
    _write_comparison(options.out or Path("comparison"), compared)


def sweep(options: Namespace, settings: list[str]) -> None:
    require_count("--radius", options.radius, minimum=0)
    file = SweepFile.read(options.file)
    trials = file.trials(options.count, options.seed)
    with Sweep.open(options.run_dir, file, settings, options.seed) as state:
        state.run(trials, options.retry_failed)
        entries = [_entry(RunDir(options.run_dir / name), name) for name in state.finished]
        compared = compare(entries, options.radius, state.discarded)
        compared["sweep"] = {"best": file.best(entries), "failed": state.failed}
        _write_comparison(options.run_dir, compared)
    require(entries, "Every trial failed. Mend the cause, and pass --retry_failed or choose another --run_dir.")


def _report_one(run_dir: RunDir, out: Path | None, shareable: bool) -> None:
    require(out or not shareable, "--shareable writes a copy. Say where, with --out.")
    _, content, _ = _entry(run_dir, "")
    config = run_dir.config.read_text(encoding="utf-8")
    if out is None or out.resolve() in (run_dir.path.resolve(), run_dir.page.resolve()):
        require(not shareable, f"The copy would replace the report in {run_dir.path}. Choose another --out.")
        page.write_page(written := run_dir.page, content, config)
    else:
        copy = sharing.outgoing(content, include_uncovered=False) if shareable else content
        html = page.run_page(copy, config, shared=True, withheld=shareable and bool(content["privacy"]))
        written = _write(out, html, "report.json", copy)
    print(summary.summarise(content))
    print(summary.table([("Report", str(written))]))


def _write_comparison(out: Path, compared: Comparison) -> None:
    written = _write(out, page.comparison_page(compared), "comparison.json", compared)
    print(summary.summarise_comparison(compared))
    print(summary.table([("Report", str(written))]))


def _entry(run_dir: RunDir, name: str) -> Entry:
    run_dir.require_run()
    # Only the store knows of a request that was made from Python.
    content = Run(run_dir.path, []).report if run_dir.store.exists() else document.read_report(run_dir.report)
    try:
        return Entry(name, content, dict(yaml.safe_load(run_dir.config.read_bytes())))
    except (yaml.YAMLError, TypeError, ValueError):
        raise GraphTrustError(f"{run_dir.config} is damaged. Restore it from a copy.") from None


def _write(out: Path, html: bytes, json_name: str, content: dict[str, Any]) -> Path:
    """The page alone if ``out`` names one, or else both files into that folder. Returns the page's path."""
    alone = out.suffix.lower() in (".html", ".htm")
    require(alone or not out.is_file(), f"{out} is a file. Give an .html file or a folder as --out.")
    path = out if alone else out / "report.html"
    other = RunDir(path.parent)
    require(
        path != other.page or not (other.config.is_file() and other.report.is_file()),
        f"{other.path} holds a run, whose own report would be replaced. Choose another --out.",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, html)
    if not alone:
        write_json(out / json_name, content)
    return path
