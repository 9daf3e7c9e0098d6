"""The flags of audit."""

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    commands.add("audit", "Test a run's guarantees empirically.")
