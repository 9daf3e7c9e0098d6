"""``report.html``."""

import html
from pathlib import Path

from lightning_graphtrust.files import write_atomically
from lightning_graphtrust.report.document import Report
from lightning_graphtrust.report.summary import summarise


def write_page(path: Path, report: Report, config_text: str) -> None:
    write_atomically(path, f"<pre>{html.escape(summarise(report))}\n\n{html.escape(config_text)}</pre>".encode())
