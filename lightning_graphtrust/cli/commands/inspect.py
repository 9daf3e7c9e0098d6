"""Showing what was read from the data."""

import json
from argparse import Namespace

from lightning_graphtrust.cli.inspection import describe, render
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.unseen import choose_data, source_flags, split_settings


def inspect(options: Namespace, settings: list[str]) -> None:
    if options.run_dir:
        flags, others = split_settings(settings)
        run = Run(options.run_dir, others)
        datamodule = choose_data(run, options, flags, "inspect")
    else:
        datamodule = GraphTrustCLI(source_flags(options) + settings).datamodule
    facts = describe(datamodule)
    print(json.dumps(facts, indent=2) if options.json else render(facts))
