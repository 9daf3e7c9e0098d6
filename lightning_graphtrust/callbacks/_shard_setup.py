"""From the user's module to a learner: at the first fit, and again whenever a store is opened."""

from dataclasses import replace

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.callbacks import _shard_checks as checks
from lightning_graphtrust.callbacks._base import find, training_graph
from lightning_graphtrust.callbacks._shard_learner import ShardLearner, write_recipe
from lightning_graphtrust.callbacks._template_guard import unmark_template
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import clone, refuse_hidden_graph
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.adapter import LogitsFn, count_classes
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.initialisation import tensors_of
from lightning_graphtrust.unlearning.learner import Blueprint
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.template import check_drawn_alike, check_same, check_untrained

_SAME_NODES = "every shard would learn from the same nodes"
# Precisions under which the Trainer of the first fit converted the module.
_TRUE_PRECISIONS = {"64-true": torch.float64, "bf16-true": torch.bfloat16, "16-true": torch.float16}


def prepare_fit(
    trainer: Trainer, module: LightningModule, plan: ShardPlan, logits_fn: LogitsFn | None, threads: int, reset: bool
) -> tuple[Graph, ShardPlan, ShardLearner]:
    """The graph to store, the plan as it will be followed, and the learner, once every check has passed."""
    checks.check_trainer(trainer, module)
    graph = training_graph(trainer, "ShardedUnlearning")
    datamodule = getattr(trainer, "datamodule", None)
    if isinstance(datamodule, GraphDataModule) and datamodule.serves_own_graph:
        graph = from_data(datamodule.graph)  # With the nodes that its loader hides: they can be forgotten too.
    graph = graph.to("cpu")
    checks.check_guarantees(trainer, module, graph, plan)
    private = find(trainer, "privacy") is not None
    refuse_hidden_graph(module, graph.num_nodes, _SAME_NODES)
    template, num_classes = _make_template(module, graph, logits_fn)
    require(private or graph.labelled("train_mask", num_classes).any(), "train_mask holds no labelled node.")
    recipe = write_recipe(trainer, template, num_classes, threads, reset)
    if reset:
        check_untrained(template, recipe["constructed"], trained=any(p.grad is not None for p in module.parameters()))
        check_drawn_alike(template, recipe["constructed"])
    learner = ShardLearner(template, recipe, logits_fn, recipe["device"])
    state = _state_of(module)
    plain_loss = not private and learner.rehearse(graph)  # Privacy has a probe of its own.
    require(
        _state_of(module) == state,
        "Training a copy of the module has changed the module itself, so the shards would share that state. Let its "
        "methods and hooks reach it through `self`, not through a global variable or a helper that keeps it.",
    )
    if private or (plan.aggregate == "prior" and not plain_loss):
        plan = replace(plan, aggregate="mean")
    return graph, plan, learner


def restore_learner(blueprint: Blueprint, module: LightningModule, logits_fn: LogitsFn | None) -> ShardLearner:
    recipe, like = blueprint.recipe, codec.decode_graph(blueprint.schema)
    if isinstance(module, NodeClassifier):
        degrees = recipe["module"]["settings"].get("hparams.degree_features") == repr(True)
        module.build(like.x.size(-1), recipe["num_classes"], degrees)
    elif module.state_dict().keys() != recipe["module"]["shapes"].keys():
        _build_in_hooks(module)
    if dtype := _TRUE_PRECISIONS.get(recipe["trainer"]["precision"]):
        module.to(dtype)
    if isinstance(module, NodeScorer):
        module.private = bool(recipe["privacy"])
    refuse_hidden_graph(module, None, _SAME_NODES)
    template, _ = _make_template(module, like, logits_fn)
    check_same(template, recipe["module"])
    if blueprint.initial_weights:
        template.load_state_dict(codec.decode_tensors(blueprint.initial_weights))
    if recipe["reset"]:
        check_untrained(template, recipe.get("constructed", []))
    usable = recipe["device"] == "cpu" or torch.get_device_module(recipe["device"]).is_available()
    learner = ShardLearner(template, recipe, logits_fn, recipe["device"] if usable else "cpu")
    # Asking CUDA for its device's name would start it, after which a Trainer could no longer fork.
    if not learner.private and (now := learner.environment(hardware=False)).items() - blueprint.environment.items():
        warn(
            f"The store was fitted on {blueprint.environment}, and this is {now}. Requests still retrain from scratch, "
            "but verify may no longer find equal bits."
        )
    return learner


def _make_template(module: LightningModule, like: Graph, logits_fn: LogitsFn | None) -> tuple[LightningModule, int]:
    """A CPU copy of the module with all its shapes settled, and its number of classes."""
    template = clone(module).cpu()
    unmark_template(template)
    with seeded(0, torch.device("cpu")):
        return template.train(), count_classes(template, like, logits_fn)


def _state_of(module: LightningModule) -> str:
    return digest({name: t for name, t in tensors_of(module).items() if not torch.nn.parameter.is_lazy(t)})


def _build_in_hooks(module: LightningModule) -> None:
    try:
        module.setup("fit")
        module.configure_model()
    except Exception as error:
        raise GraphTrustError(
            f"The module lacks layers that the store has, and its setup failed without a Trainer ({error}). "
            "Build the layers before opening the store."
        ) from error
