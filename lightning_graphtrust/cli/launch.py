"""Running a whole subcommand in each process that the Trainer's flags ask for."""

import json
import os
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from lightning_graphtrust.cli.configs import resolve_configs
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.terminal import tidy_output
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import GraphTrustWarning
from lightning_graphtrust.integration.processes import on_ranks
from lightning_graphtrust.integration.trainers import check_strategy

Command = Callable[[Namespace, list[str]], None]

ONE_DEVICE = {"devices": 1, "num_nodes": 1, "strategy": "auto"}
_KEYS = (*ONE_DEVICE, "accelerator", "plugins")


def launch(command: Command, options: Namespace, settings: list[str]) -> None:
    """The processes start once, and each Trainer of the command then joins them."""
    flags = device_flags(settings)
    if not any(flag.removeprefix("--trainer.").startswith(tuple(ONE_DEVICE)) for flag in flags):
        return command(options, settings)
    trainer = GraphTrustCLI(flags).scoring_trainer([], logger=False)
    check_strategy(trainer, f"graphtrust {options.command}")
    if trainer.strategy.launcher is None:
        return command(options, settings)
    return on_ranks(trainer, partial(_on_rank, command, options, settings))


def device_flags(settings: list[str]) -> list[str]:
    """The settings that choose devices and processes, from flags and config files, as ``--trainer.KEY=VALUE``."""
    words = resolve_configs(settings)
    flags = []
    for word, following in zip(words, [*words[1:], ""], strict=False):
        flag, equals, value = word.partition("=")
        value = value if equals else following
        if flag in ("-c", "--config", "--trainer"):
            flags += _from_file(value, nested=flag != "--trainer")
        elif flag.startswith(tuple(f"--trainer.{key}" for key in _KEYS)) and not flag.endswith(".help"):
            flags.append(f"{flag}={value}")
    return flags


def _from_file(name: str, nested: bool) -> list[str]:
    try:  # A pipe can be read only once, and what is malformed gets its message from the full parser.
        config = yaml.safe_load(
            name if name.lstrip().startswith("{") or not Path(name).is_file() else Path(name).read_bytes()
        )
        given = dict(config["trainer"] if nested else config)
    except (yaml.YAMLError, TypeError, KeyError, ValueError):
        return []
    chosen = {key: given[key] for key in _KEYS if given.get(key) is not None}
    return [
        f"--trainer.{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in chosen.items()
    ]


def _on_rank(command: Command, options: Namespace, settings: list[str], ranks: Ranks) -> None:
    with tidy_output():
        if ranks.leads:
            command(options, settings)
        else:
            _follow(command, options, settings)
    ranks.gather(None)  # No process leaves while another may still need it.


def _follow(command: Command, options: Namespace, settings: list[str]) -> None:
    """Do the same work in silence, in a scratch folder. So only rank 0 needs the run directory, and writes to it."""
    warnings.simplefilter("ignore", GraphTrustWarning)
    with TemporaryDirectory(prefix="graphtrust-") as folder, Path(os.devnull).open("w", encoding="utf-8") as nowhere:
        own = {name: Path(folder, name) for name in ("run_dir", "out") if getattr(options, name, None)}
        extra = ["--run_dir", folder] if options.command == "fit" else []
        with redirect_stdout(nowhere):
            command(Namespace(**vars(options) | own), [*settings, *extra, "--trainer.enable_progress_bar=false"])
