"""The flags of report and sweep."""

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    commands.add("report", "Write the trust report.")
    commands.add("sweep", "Run a sweep file locally.")
