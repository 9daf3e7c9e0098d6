"""The subcommands. Each takes its own options, and the settings that are left over for LightningCLI."""

import io
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.certify.result import Votes
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.cli.training import train
from lightning_graphtrust.errors import require
from lightning_graphtrust.files import write_atomically
from lightning_graphtrust.graph.hashing import digest
from lightning_graphtrust.models import exported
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
    smoothing = run.smoothing or SmoothingCertificate(logits_fn=run.cli.logits_fn)
    _test(run, smoothing)
    if options.out and smoothing.result:
        _write_csv(run, options.out, smoothing.result.votes)
    _close(run)


def predict(options: Namespace, settings: list[str]) -> None:
    _check_output(options.out)
    run = Run(options.run_dir, settings)
    smoothing, datamodule = run.smoothing, run.datamodule
    if not is_overridden("predict_dataloader", datamodule):
        datamodule.prepare_data()
        datamodule.setup("test")
        vars(datamodule)["predict_dataloader"] = datamodule.test_dataloader
    # The module's own predict_step may return anything. The certificate's callback replaces this one in turn.
    vars(run.module)["predict_step"] = lambda batch, *_, **__: predict_plain(run.module, batch, run.cli.logits_fn)
    batches = run.evaluate("predict", None if options.plain else smoothing)
    require(len(batches) == 1, "predict needs a loader that yields one whole graph as its only batch.")
    _write_csv(run, options.out, batches[0])


def forget(options: Namespace, _: list[str]) -> None:
    require(len(options.edges) % 2 == 0, "--edges takes pairs of node ids: --edges U V [U V ...].")
    run = Run(options.run_dir, [], drop_failed=options.drop_failed)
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
    document.check_certificates(run.report, weights_digest=digest(run.weights))
    guarantees = document.shareable(run.report, options.include_uncovered)
    exported.write_exported(folder, run.module, run.weights, run.report["data"], guarantees)
    print(f"Wrote {', '.join(exported.FILES)} to {folder}.")
    if run.report["privacy"] and not options.include_uncovered:
        print("Test scores, certificates, counts and receipts are outside ε and were left out.")
    if run.unlearning:
        print("Later requests do not reach this copy. Export again after each one.")


def _can(run: Run, step: str, loader: str) -> bool:
    return is_overridden(step, run.module) and is_overridden(loader, run.datamodule)


def _validate(run: Run) -> None:
    metrics = run.evaluate("validate")
    run.report["validation"] = document.scores_section(metrics[0] if metrics else {}, "val")
    run.save()


def _test(run: Run, smoothing: SmoothingCertificate | None) -> None:
    metrics = run.evaluate("test", smoothing)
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
