"""Writing a run's report again, or comparing runs."""

from argparse import Namespace
from pathlib import Path

from lightning_graphtrust.cli.reports import read_entry, write_comparison, write_page
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.report import page, summary
from lightning_graphtrust.report.comparison import compare


def report(options: Namespace, _: list[str]) -> None:
    require_count("--radius", options.radius, minimum=0)
    paths = list({path.resolve(): path for path in options.run_dir}.values())
    if len(paths) == 1:
        return _report_one(RunDir(paths[0]), options.out, options.shareable)
    require(not options.shareable, "A comparison rests on test scores and certificates. --shareable takes one run.")
    compared = compare([read_entry(RunDir(path), str(path)) for path in paths], options.radius)
    write_comparison(options.out or Path("comparison"), compared)


def _report_one(run_dir: RunDir, out: Path | None, shareable: bool) -> None:
    require(out or not shareable, "--shareable writes a copy. Say where, with --out.")
    with run_dir.visited():
        content = read_entry(run_dir, "").report
        if out is None or out.resolve() in (run_dir.path.resolve(), run_dir.page.resolve()):
            require(not shareable, f"The copy would replace the report in {run_dir.path}. Choose another --out.")
            run_dir.write(content)
            written = run_dir.page
        else:
            copy = content.shared() if shareable else content
            written = write_page(out, page.run_page(copy, shared=True), "report.json", copy.to_dict(), shareable)
    print(summary.summarise(content))
    print(summary.table([("Report", str(written))]))
