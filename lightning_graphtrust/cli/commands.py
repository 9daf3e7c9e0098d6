"""The subcommands. Each takes its own options, and the settings that are left over for LightningCLI."""

import io
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.certify.result import Votes
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.errors import require
from lightning_graphtrust.files import write_atomically
from lightning_graphtrust.models import exported
from lightning_graphtrust.models.loaders import whole_graph
from lightning_graphtrust.models.scoring import predict_plain
from lightning_graphtrust.report import document, summary
from lightning_graphtrust.report.predictions import write_predictions


def fit(_: Namespace, settings: list[str]) -> None:
    run_dir, loggers = train(GraphTrustCLI(settings))
    run = Run(run_dir.path, [], loggers)
    if _can(run, "validation_step", "val_dataloader"):
        _validate(run)
    if run.smoothing or _can(run, "test_step", "test_dataloader"):
        _test(run, run.smoothing)
    _close(run)


def validate(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    _validate(run)
    _close(run)


def test(options: Namespace, settings: list[str]) -> None:
    run = Run(options.run_dir, settings)
    _test(run, None)
    _close(run)


def certify(options: Namespace, settings: list[str]) -> None:
    _check_output(options.out)
    run = Run(options.run_dir, settings)
    smoothing = run.smoothing or SmoothingCertificate(logits_fn=run.logits_fn)
    _test(run, smoothing)
    if options.out and smoothing.result:
        _write_csv(run, options.out, smoothing.result.votes)
    _close(run)


def predict(options: Namespace, settings: list[str]) -> None:
    _check_output(options.out)
    run = Run(options.run_dir, settings)
    module, datamodule = run.module.to(run.trainer().strategy.root_device), run.datamodule
    stage = "predict" if is_overridden("predict_dataloader", datamodule) else "test"
    datamodule.prepare_data()
    datamodule.setup(stage)
    data = whole_graph([getattr(datamodule, f"{stage}_dataloader")()], "predict")
    configured = run.cli.guarantees.get("smoothing")
    if run.smoothing and not options.plain and not (configured and configured._plain):
        _write_csv(run, options.out, run.smoothing.predict(module, data, run.progress))
    else:
        with torch.no_grad():
            _write_csv(run, options.out, predict_plain(module.eval(), data.to(module.device), run.logits_fn))


def forget(options: Namespace, _: list[str]) -> None:
    require(len(options.edges) % 2 == 0, "--edges takes pairs of node ids: --edges U V [U V ...].")
    run = Run(options.run_dir, [])
    earlier = (run.report["unlearning"] or {}).get("requests")
    edges = list(zip(options.edges[::2], options.edges[1::2], strict=True))
    receipt = run.sharded.forget(options.nodes, edges, options.features)
    run.dir.remove_unfinished()
    if receipt.number <= (earlier or 0):
        print("This was forgotten already, so nothing has changed.")
    print(summary.describe_receipt(receipt.to_dict()))
    _close(run)


def verify(options: Namespace, _: list[str]) -> None:
    print(Run(options.run_dir, []).sharded.verify().statement)


def export(options: Namespace, _: list[str]) -> None:
    folder: Path = options.out
    require(
        options.overwrite or not any((folder / name).exists() for name in exported.FILES),
        f"{folder} already holds an export. Choose another --out, or pass --overwrite.",
    )
    run = Run(options.run_dir, [])
    guarantees = document.shareable(run.report, options.include_uncovered)
    exported.write_exported(folder, run.module, run.report["data"], guarantees)
    print(f"Wrote {', '.join(exported.FILES)} to {folder}.")
    if run.report["privacy"] and not options.include_uncovered:
        print("Test scores, certificates, counts and receipts are outside ε and were left out.")
    if run.unlearning:
        print("Later requests do not reach this copy. Export again after each one.")


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)


def _validate(run: Run) -> None:
    metrics = run.trainer().validate(run.module, run.datamodule, verbose=False)
    run.report["validation"] = document.scores_section(metrics[0] if metrics else {}, "val")
    run.save()


def _test(run: Run, smoothing: SmoothingCertificate | None) -> None:
    metrics = run.trainer(smoothing).test(run.module, run.datamodule, verbose=False)
    run.report["test"] = document.scores_section(metrics[0] if metrics else {}, "test")
    if smoothing and smoothing.result:
        run.report["certificates"] = {"smoothing": smoothing.result.to_dict()}


def _close(run: Run) -> None:
    run.save()
    print(summary.summarise(run.report))
    print(summary.table([("Report", str(run.dir.report))]))


def _check_output(path: Path | None) -> None:
    """Before the sampling, which may take long."""
    if path is not None:
        require(not path.is_dir(), f"{path} is a folder. Give a file name as --out.")
        path.parent.mkdir(parents=True, exist_ok=True)


def _write_csv(run: Run, path: Path | None, rows: Any) -> None:
    text = io.StringIO()
    ids, label, probabilities = rows[:3]
    radius = rows.radius if isinstance(rows, Votes) else None
    write_predictions(text, ids, label, probabilities, run.report["data"]["class_names"], radius)
    if path is None:
        sys.stdout.write(text.getvalue())
    else:
        write_atomically(path, text.getvalue().encode())
        print(f"Wrote {len(rows.ids):,} rows to {path}.")
