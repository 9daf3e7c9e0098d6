"""Looking at data, and predicting on it."""

from argparse import Namespace

from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.cli.output import check_output, write_csv
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.models.scoring import predict_plain


def predict(options: Namespace, settings: list[str]) -> None:
    check_output(options.out)
    run = Run(options.run_dir, settings)
    smoothing, datamodule = run.voter, run.datamodule
    if not is_overridden("predict_dataloader", datamodule):
        datamodule.prepare_data()
        datamodule.setup("test")
        vars(datamodule)["predict_dataloader"] = datamodule.test_dataloader
    # The module's own predict_step may return anything. The certificate's callback replaces this one in turn.
    vars(run.module)["predict_step"] = lambda batch, *_, **__: predict_plain(run.module, batch, run.cli.logits_fn)
    batches = run.evaluate("predict", None if options.plain else smoothing)
    require(len(batches) == 1, "predict needs a loader that yields one whole graph as its only batch.")
    write_csv(run, options.out, batches[0])


def inspect(options: Namespace, settings: list[str]) -> None:
    raise GraphTrustError("inspect is not available yet.")
