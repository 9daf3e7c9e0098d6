"""Certifying a finished run."""

from argparse import Namespace

from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.cli.output import check_output, write_csv
from lightning_graphtrust.cli.run import Run


def certify(options: Namespace, settings: list[str]) -> None:
    check_output(options.out)
    run = Run(options.run_dir, settings)
    smoothing = run.certificates.get("smoothing") or SmoothingCertificate(logits_fn=run.cli.logits_fn)
    run.test(smoothing)
    if options.out and smoothing.result:
        write_csv(run, options.out, smoothing.result.votes)
    run.close()
