"""Reports and sweeps."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.cli.sweep import Sweep
from lightning_graphtrust.cli.sweep_file import SweepFile
from lightning_graphtrust.core.files import readable_json, write_atomically
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.report import page, summary
from lightning_graphtrust.report.comparison import Comparison, Entry, compare
from lightning_graphtrust.unlearning.store import Store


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
    with run_dir.visited():
        content = _entry(run_dir, "").report
        if out is None or out.resolve() in (run_dir.path.resolve(), run_dir.page.resolve()):
            require(not shareable, f"The copy would replace the report in {run_dir.path}. Choose another --out.")
            run_dir.write(content)
            written = run_dir.page
        else:
            copy = content.shared() if shareable else content
            written = _write(out, page.run_page(copy, shared=True), "report.json", copy.to_dict(), shareable)
    print(summary.summarise(content))
    print(summary.table([("Report", str(written))]))


def _write_comparison(out: Path, compared: Comparison) -> None:
    written = _write(out, page.comparison_page(compared), "comparison.json", compared)
    print(summary.summarise_comparison(compared))
    print(summary.table([("Report", str(written))]))


def _entry(run_dir: RunDir, name: str) -> Entry:
    """The run is opened, which is slow, only if its report is of an older format or its store has moved on."""
    with run_dir.visited():
        content, store = run_dir.checked_report(), Store(run_dir.store)
        has_moved = content["unlearning"] and not (store.manifest_path.exists() and store.is_at(content.weights_digest))
        if has_moved or not content.weights_digest:
            from lightning_graphtrust.cli.run import Run

            content = Run(run_dir.path, []).report
    return Entry(name, content)


def _write(out: Path, html: bytes, json_name: str, content: dict[str, Any], public: bool = False) -> Path:
    """The page alone if ``out`` names one, or else both files into that folder. Returns the page's path."""
    alone = out.suffix.lower() in (".html", ".htm")
    require(alone or not out.is_file(), f"{out} is a file. Give an .html file or a folder as --out.")
    path = out if alone else out / "report.html"
    other = RunDir(path.parent)
    require(
        path != other.page or not other.holds_run,
        f"{other.path} holds a run, whose own report would be replaced. Choose another --out.",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = 0o666 if public else 0o600
    write_atomically(path, html, mode)
    if not alone:
        write_atomically(out / json_name, readable_json(content), mode)
    return path
