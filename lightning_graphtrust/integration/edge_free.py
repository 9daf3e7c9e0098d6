"""Keeping the edges from a module, and scoring stored logits in place of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_graphtrust.core.graph import Graph, from_data, overwrite, to_data
from lightning_graphtrust.core.modules import patched, refuse_hidden_graph
from lightning_graphtrust.core.provenance import Provenance
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import Problems
from lightning_graphtrust.integration.coverage import is_stock
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import Stage, has_loader, replace_loader
from lightning_graphtrust.privacy.edge_votes.release import without_edges

_FIT: tuple[Stage, ...] = ("fit", "fit_validation")


def check_edge_free(job: Job, problems: Problems) -> None:
    """Add the ways in which edges could reach the weights apart from the batches."""
    problems.require(
        not job.trainer.ckpt_path,
        "EdgePrivacy cannot resume from a checkpoint, whose run may have released its votes already. Fit anew.",
    )
    for stage in _FIT:
        with problems.collect():
            if has_loader(job.trainer, stage):
                from_data(to_data(job.source(stage).graph))  # Refuses a second copy of the edges.
    with problems.collect():
        refuse_hidden_graph(job.module, job.source().graph.num_nodes, "its edges would reach the weights")


@contextmanager
def edge_free_fit(job: Job) -> Iterator[None]:
    """Inside, the training and validation loaders each yield their whole graph, without its edges."""
    with ExitStack() as undo:
        for stage in _FIT:
            if has_loader(job.trainer, stage):
                source = job.source(stage)
                bare = replace(source, items=[to_data(without_edges(source.graph))], provenance=Provenance())
                undo.callback(replace_loader(job.trainer, stage, bare.whole_loader()))
        yield


def rewrite_checkpoints(trainer: Any, callback: Any) -> None:
    """Put the callback's present state into this fit's checkpoints, which are older than the release."""
    files = trainer.strategy.checkpoint_io
    for saver in trainer.checkpoint_callbacks if trainer.is_global_zero else ():
        kept = (
            *getattr(saver, "best_k_models", ()),
            *(getattr(saver, f"{n}_model_path", "") for n in ("best", "last")),
        )
        for path in filter(None, dict.fromkeys(kept)):
            if "callbacks" in (checkpoint := files.load_checkpoint(path, weights_only=False)):
                checkpoint["callbacks"][callback.state_key] = callback.state_dict()
                files.save_checkpoint(checkpoint, path)


def hide_edges(batch: Any, split: str) -> Callable[[], None]:
    """Returns the undo."""
    return overwrite(batch, without_edges(from_data(batch)), split)


@contextmanager
def score_release(module: Any, task: Task, graph: Graph, logits: Tensor, alone: Tensor) -> Iterator[dict[str, float]]:
    """Yields the test scores of ``logits``, and the main one of ``alone``. Inside, our modules log the former."""
    graph = graph.to("cpu")
    tested, scores = task.labelled(graph, "test"), {}
    targets = task.targets(graph)[tested]
    if tested.any():
        scores = {name: float(value) for name, value in task.metrics(logits[tested], targets).items()}
        scores[f"{task.main_metric}_without_edges"] = float(task.metrics(alone[tested], targets)[task.main_metric])
    stand_in = {"test_step": lambda *_, **__: module.record(task, logits[tested], targets, key="votes")}
    with patched(module, **stand_in if is_stock(module) else {}):
        yield scores
