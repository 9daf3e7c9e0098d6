"""Scoring a run's test nodes, or new nodes."""

from argparse import Namespace
from dataclasses import replace

from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.unseen import choose_data, split_settings
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.observation import record_scores
from lightning_graphtrust.report.summary import summarise


def test(options: Namespace, settings: list[str]) -> None:
    if options.nodes or options.edges:
        return _test_new_nodes(options, settings)
    run = Run(options.run_dir, settings)
    run.test()
    run.close()


def _test_new_nodes(options: Namespace, settings: list[str]) -> None:
    """The report describes the run's own data, so these scores are only printed."""
    flags, others = split_settings(settings)
    run = Run(options.run_dir, others)
    run.datamodule = choose_data(run, options, flags, "test")
    (metrics,) = run.evaluate("test")
    require(metrics, f"{options.nodes} has no labelled node that did not train, so there is nothing to score.")
    shown = replace(run.report, graph=None, claims=run.report.of("privacy"))
    record_scores(shown, "test", metrics, run.cli.privacy, "")
    print(summarise(shown))
