"""Run the speed and scale benchmarks, and rewrite their tables in docs/performance.md."""

import argparse
import os
import pkgutil
import platform
import re
from importlib import import_module
from pathlib import Path

import psutil
import torch

from benchmarks import speed
from benchmarks.common import DOCS, table
from lightning_graphtrust.cli.terminal import tidy_output

PAGE = DOCS / "performance.md"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    parts = [f"{os.cpu_count()} cores of {model[1] if model else platform.processor()}"]
    parts.append(f"{psutil.virtual_memory().total / 2**30:.0f} GiB")
    parts.append(torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU")
    return f"Measured on {', '.join(parts)}, with Python {platform.python_version()} and torch {torch.__version__}."


def section(area: str) -> str:
    torch.set_num_threads(1)
    rows = [
        (row.what, row.measured, row.baseline, row.result, row.target + ("" if row.met else " (**missed**)"))
        for row in import_module(f"benchmarks.speed.{area}").measure()
    ]
    return table(("Job", "Ours", "Baseline", "Result", "Target"), rows)


def write(name: str, text: str) -> None:
    """Replace what stands between the page's marks of this name, or add a section."""
    start, end = f"<!-- {name} -->\n", f"\n<!-- /{name} -->"
    before, found, rest = PAGE.read_text(encoding="utf-8").partition(start)
    head, tail = (before, rest.partition(end)[2]) if found else (f"{before}\n## {name}\n\n", "\n")
    PAGE.write_text(head + start + text + end + tail, encoding="utf-8")


def main() -> None:
    areas = [module.name for module in pkgutil.iter_modules(speed.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"of {', '.join(areas)}; by default, all")
    parser.add_argument("--print", action="store_true", help="leave the page as it is")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(areas):
        parser.error(f"unknown areas {sorted(unknown)}")
    print(machine := hardware())
    if not options.areas and not options.print:
        write("hardware", machine)
    for area in options.areas or areas:
        with tidy_output():
            text = section(area)
        print(f"## {area}\n\n{text}\n", flush=True)
        if not options.print:
            is_the_pages_machine = f"<!-- hardware -->\n{machine}" in PAGE.read_text(encoding="utf-8")
            write(area, text if is_the_pages_machine else f"{text}\n\n{machine}")


if __name__ == "__main__":
    main()
