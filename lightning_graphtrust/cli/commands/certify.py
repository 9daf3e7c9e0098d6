"""Certifying a finished run."""

from argparse import Namespace
from typing import Any

from lightning_graphtrust.certify.pagerank.layer import pagerank_layers
from lightning_graphtrust.cli.output import check_output, write_csv
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.errors import require
from lightning_graphtrust.report.predictions import flips_csv


def certify(options: Namespace, settings: list[str]) -> None:
    require(all(budget >= 0 for budget in options.attack or ()), "--attack takes budgets of at least 0.")
    check_output(options.out)
    check_output(options.flips)
    run = Run(options.run_dir, settings)
    chosen = _chosen(run, options.certificate)
    require(
        not options.flips or "pagerank" in chosen,
        "--flips belongs to the PageRank certificate. Add --certificate pagerank.",
    )
    require(
        options.attack is None or not getattr(run.module, "graph_level", False),
        "--attack is for node classification, not for a collection of graphs.",
    )
    run.test(*chosen.values())
    for key, certificate in chosen.items():
        require(certificate.result, "The test loop ran no batch, so nothing was certified.")
        if options.out:
            path = options.out if len(chosen) == 1 else options.out.with_suffix(f".{key}{options.out.suffix}")
            write_csv(run, path, certificate.result.rows())
    if options.flips and run.ranks.leads:
        attacks = chosen["pagerank"].result.attacks()
        write_atomically(options.flips, flips_csv(attacks, run.report["data"]["class_names"]).encode())
        print(f"Wrote {len(attacks):,} attacks, one for each class and rival, to {options.flips}.")
    for certificate in chosen.values() if options.attack is not None else ():
        run.module.to(run.module.trainer.strategy.root_device)  # A Trainer leaves it on the CPU.
        progress = run.cli.config.trainer.enable_progress_bar is not False and run.ranks.leads
        certificate.attack(budgets=options.attack, progress=progress, ranks=run.ranks)
        run.record(certificate)
        run.save()
    run.close()


def _chosen(run: Run, keys: list[str] | None) -> dict[str, Any]:
    covered = not run.unlearning and pagerank_layers(run.module)
    keys = keys or list(run.certificates) or ["pagerank" if covered else "smoothing"]
    return {key: run.certificates.get(key) or registry.entry(key).load()(logits_fn=run.cli.logits_fn) for key in keys}
