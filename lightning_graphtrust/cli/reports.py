"""Reading runs' reports and writing pages elsewhere. Nothing here imports torch unless a run must be opened."""

from pathlib import Path
from typing import Any

from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.files import readable_json, write_atomically
from lightning_graphtrust.errors import require
from lightning_graphtrust.report import page, summary
from lightning_graphtrust.report.comparison import Comparison, Entry
from lightning_graphtrust.unlearning.store import Store


def read_entry(run_dir: RunDir, name: str) -> Entry:
    """The run is opened, which is slow, only if its report is of an older format or its store has moved on."""
    with run_dir.visited():
        content, store = run_dir.checked_report(), Store(run_dir.store)
        has_moved = content["unlearning"] and not (store.manifest_path.exists() and store.is_at(content.weights_digest))
        if has_moved or not content.weights_digest:
            from lightning_graphtrust.cli.run import Run

            content = Run(run_dir.path, []).report
    return Entry(name, content)


def write_comparison(out: Path, compared: Comparison) -> None:
    written = write_page(out, page.comparison_page(compared), "comparison.json", compared)
    print(summary.summarise_comparison(compared))
    print(summary.table([("Report", str(written))]))


def write_page(out: Path, html: bytes, json_name: str, content: dict[str, Any], public: bool = False) -> Path:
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
