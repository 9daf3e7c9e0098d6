"""The flags of embed."""

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    commands.add("embed", "Embed whole graphs.", run_dir=False)
