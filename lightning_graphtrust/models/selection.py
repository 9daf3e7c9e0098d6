"""``arch="auto"``: choosing an architecture by the guarantees in use, and then on the validation nodes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Trainer

from lightning_graphtrust.core import registry
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.loaders import has_loader, source_of
from lightning_graphtrust.integration.processes import spawns
from lightning_graphtrust.integration.trainers import callbacks_of, ranks_of
from lightning_graphtrust.models.architectures import ARCHITECTURES, ClosedForm

_CANDIDATES = ("ridge", "gcn", "sage", "mlp")  # From the most trusted to the least.
_MOST_STEPS = 100


class Choice(NamedTuple):
    """The architecture that was taken and why, with each candidate's validation accuracy if any was tried."""

    arch: str
    reason: str
    scores: dict[str, float] | None = None

    def __str__(self) -> str:
        tried = ", ".join(f"{arch} {score:.3f}" for arch, score in (self.scores or {}).items())
        return f"auto took {self.arch}, {self.reason}" + f": {tried}" * bool(tried)


def required_by_guarantees(trainer: Trainer) -> Choice | None:
    """The choice, if the Trainer's guarantees leave none. It reads no data."""
    require(not spawns(trainer), 'Under ddp_spawn, what arch=auto chooses would not reach your module. Use "ddp".')
    traits = _traits(trainer)
    if traits.intersection(registry.keys("privacy")):
        return Choice("linear" if "privacy" in traits else "ridge", "without a trial, which ε would not cover")
    if "pagerank" in traits:
        return Choice("ppnp", "which the PageRank certificate covers")
    if "unlearning" in traits and traits & {"poisoning", "training_noise"}:
        return Choice("gcn", "since this certificate needs trained shards")
    return Choice("ridge", "which forgets by a fresh fit and needs no shards") if "unlearning" in traits else None


def choose(trainer: Trainer, make: Callable[[str], Any]) -> Choice:
    """Unless the guarantees decide, try the candidates on the Trainer's data, in its first process.

    Args:
        trainer: One that is about to fit.
        make: Builds a ``NodeClassifier`` with the given architecture.
    """
    if required := required_by_guarantees(trainer):
        return required
    ranks, source = ranks_of(trainer), source_of(trainer, "fit")
    if source.sampled:
        return Choice("gcn", "without a trial, since the training is sampled")
    training = source.graph
    is_certified = _traits(trainer).intersection(registry.keys("certificate"))  # Ridge cannot train on their noise.
    candidates = [
        arch
        for arch in _CANDIDATES
        if not (is_certified and arch == "ridge")
        and (ARCHITECTURES[arch].edge_weights or "edge_weight" not in training.edges)
    ]
    validation = source_of(trainer, "fit_validation").graph if has_loader(trainer, "fit_validation") else training
    if "val_mask" not in validation.nodes or not (validation.labels[validation.mask("val_mask")] >= 0).any():
        return Choice(candidates[0], "since there are no validation nodes to choose on")
    limits = [limit for limit in (trainer.max_epochs, trainer.max_steps, _MOST_STEPS) if limit and limit > 0]
    graphs = (graph.to(trainer.strategy.root_device) for graph in (training, validation))
    with ranks.together():
        choice = best_of(candidates, make, *graphs, steps=min(limits)) if ranks.leads else None
    return ranks.broadcast(choice)  # type: ignore[return-value]


def best_of(
    candidates: Sequence[str], make: Callable[[str], Any], training: Graph, validation: Graph, *, steps: int
) -> Choice:
    """A later candidate must lead by more than a standard error, or a few dozen nodes would decide by chance."""
    hits = {}
    for arch in candidates:
        with torch.inference_mode(False), torch.enable_grad(), seeded(0, training.x.device):
            module = _trained(make(arch).to(training.x.device), training, validation, steps)
        with torch.no_grad():
            _, logits, labels = module.labelled_rows(validation, "val")
        hits[arch] = (logits.argmax(1) == labels).cpu().double()
    chosen = candidates[0]
    for arch in candidates[1:]:
        lead = hits[arch] - hits[chosen]
        if lead.mean() > lead.std(correction=0) / len(lead) ** 0.5:
            chosen = arch
    return Choice(chosen, "by validation accuracy", {arch: float(each.mean()) for arch, each in hits.items()})


def _trained(module: Any, training: Graph, validation: Graph, steps: int) -> Any:
    if isinstance(module.net, ClosedForm):
        module.net.solve(training, validation)
        return module.eval()
    optimizer = module.configure_optimizers()
    for _ in range(steps):
        optimizer.zero_grad()
        module.training_loss(training)[0].backward()
        optimizer.step()
    return module.eval()


def _traits(trainer: Trainer) -> set[str]:
    return {trait for each in callbacks_of(trainer) if hasattr(each, "traits") for trait in each.traits()}
