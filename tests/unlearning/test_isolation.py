"""A shard's weights follow from its data and the recipe, and from nothing around them."""

import os
import signal
import weakref
from functools import partial
from types import MethodType

import pytest
import torch
from helpers import fit, same_bits
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.trainer.connectors import callback_connector
from lightning.pytorch.utilities import rank_zero_only
from plain import Plain, make_graph
from torch import nn
from torch.nn import functional
from torch_geometric.nn import SAGEConv

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.unlearning.initialisation import find_constructed


def sharded(module, data=None, store=None, **arguments):
    callback = ShardedUnlearning(store, 2, **arguments)
    fit(module, data or make_graph(), callback)
    return callback


class Shrinks(Callback):
    def on_train_end(self, trainer, module):
        module.first.bias.data *= 0.5


class OnRankZero(Plain):
    @rank_zero_only
    def on_train_end(self):
        self.first.bias.data *= 0.5
        seed_everything(5, verbose=False)


def test_a_request_takes_nothing_from_its_surroundings(monkeypatch):
    callback = sharded(OnRankZero(), store="store")
    fit(Plain(), make_graph(), epochs=2).save_checkpoint("hpc_ckpt_1.ckpt")
    slurm = {"NTASKS": "1", "JOB_NAME": "train", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("PL_TRAINER_ACCUMULATE_GRAD_BATCHES", "4")
    monkeypatch.setenv("PL_TRAINER_FAST_DEV_RUN", "True")
    monkeypatch.setenv("PL_GLOBAL_SEED", "77")
    monkeypatch.setattr(callback_connector, "_load_external_callbacks", lambda group: [Shrinks()])
    monkeypatch.setattr(rank_zero_only, "rank", 3)
    before = dict(os.environ)
    torch.set_default_dtype(torch.float64)
    try:
        assert callback.verify().replayed
    finally:
        torch.set_default_dtype(torch.float32)
    assert dict(os.environ) == before and rank_zero_only.rank == 3


def test_ctrl_c_in_a_shard_reaches_the_caller(monkeypatch):
    callback, handler = sharded(Plain()), signal.getsignal(signal.SIGINT)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Plain, "training_step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        callback.forget([101])
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="This torch has no such setting.")
def test_a_backends_own_precision_is_recorded_and_put_back():
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        callback = sharded(Plain())
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before
    assert callback.verify().replayed and torch.get_float32_matmul_precision() == "highest"


def test_training_on_the_cpu_reseeds_no_gpu(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    sharded(Plain())
    assert not seeds


class Normed(Plain):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)

    def prepare(self, x):
        return self.norm(x)

    def forward(self, x, edge_index):
        return super().forward(self.prepare(x), edge_index)


def through(bind):
    module = Normed()
    module.prepare = bind(module)
    return module


def hooked():
    module = through(lambda _: nn.Identity().forward)
    module.first.register_forward_pre_hook(lambda _, inputs: (module.norm(inputs[0]), inputs[1]))
    return module


SHARING = {
    "compiled": lambda: torch.compile(Normed(), backend="eager", dynamic=True),
    "compiled method": lambda: through(lambda module: torch.compile(module.prepare, backend="eager")),
    "closure": lambda: through(lambda module: lambda x: module.norm(x)),
    "default": lambda: through(lambda module: lambda x, norm=module.norm: norm(x)),
    "partial": lambda: through(lambda module: partial(lambda _, x: module.norm(x), None)),
    "method": lambda: through(lambda module: MethodType(lambda _, x: module.norm(x), module)),
    "hook": hooked,
}


@pytest.mark.parametrize("make", SHARING.values(), ids=SHARING)
def test_a_copy_trains_its_own_layers(make):
    module = make()
    assert same_bits(sharded(module).ensemble, sharded(Normed()).ensemble)
    assert not module.norm.running_mean.any()


def test_state_in_a_closure_is_copied():
    seen, module = [], nn.Identity()
    module.register_forward_hook(lambda *_: seen.append(1) or torch.tensor(len(seen)))
    assert [int(each(0)) for each in (clone(module), clone(module), module, module)] == [1, 1, 1, 2]


class Remembers(Plain):
    mean = torch.zeros(8)

    def training_step(self, batch, batch_idx):
        batch.x = batch.x - Remembers.mean.lerp_(batch.x.mean(0), 0.5)
        return super().training_step(batch, batch_idx)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Remembers, "Training twice"),
        (lambda: through(lambda module: partial(lambda own, x: own()(x), weakref.ref(module.norm))), "module itself"),
    ],
)
def test_state_that_no_copy_can_separate_is_refused(make, message):
    with pytest.raises(GraphTrustError, match=message):
        sharded(make(), independent_weights=True)


def test_the_number_of_shards_has_a_limit():
    with pytest.raises(GraphTrustError, match="at most 10,000"):
        ShardedUnlearning(num_shards=10**6)


class Head(nn.Module):
    def __init__(self, nfeat, nclass, dropout, nhid=16):
        super().__init__()
        self.drop, self.wide, self.out = nn.Dropout(dropout), nn.Linear(nfeat, nhid), nn.Linear(nhid, nclass)
        self.query = nn.Parameter(torch.randn(nhid))
        nn.init.trunc_normal_(self.wide.weight, std=0.001, a=-0.002, b=0.002)
        nn.init.constant_(self.out.bias, -4.0)

    def forward(self, x, edge_index):
        return self.out(self.drop(self.wide(x) * self.query))


def test_initialisation_in_init_is_drawn_anew_for_each_shard():
    def make():
        return NodeClassifier(net=Head(8, 3, 0.1, nhid=32), lr=1e-12)

    callback = sharded(make(), store="store")
    first, second = (member.net for member in callback.ensemble.members.values())
    assert (first.out.bias == -4).all() and 0.0005 < first.wide.weight.std() < 0.0015
    assert not torch.allclose(first.query, second.query) and first.query.std() > 0.5
    reopened = ShardedUnlearning.open("store", make())
    reopened.forget([101])
    assert same_bits(reopened.ensemble, sharded(make(), make_graph().subgraph(torch.arange(60) != 1)).ensemble)


def test_memory_that_a_constructor_leaves_unset_is_not_taken_for_its_initialisation():
    class Lazy(Plain):
        def __init__(self):
            super().__init__()
            self.first = SAGEConv(-1, 8)  # Its bias has a shape, but no values before the first pass.

    module = Lazy()
    module(make_graph().x, make_graph().edge_index)
    assert find_constructed(module) == []


SAVED, DATA = nn.Linear(8, 8, dtype=torch.float64).state_dict(), make_graph()
STARTS = {
    "loaded": lambda layer: layer.load_state_dict(SAVED),
    "perturbed": lambda layer: layer.weight.copy_(SAVED["weight"] + 0.01 * torch.randn(8, 8)),
    "rows": lambda layer: layer.weight.copy_(DATA.x[torch.randperm(60)[:8]]),
    "array": lambda layer: layer.weight.add_(torch.from_numpy(DATA.x[:8].numpy())),
    "mean": lambda layer: layer.bias.fill_(DATA.x.mean()),
    "number": lambda layer: layer.bias.fill_(DATA.x.mean().item()),
}


@pytest.mark.parametrize("start", STARTS)
def test_a_constructor_lets_no_weights_and_no_data_in(start):
    class Started(Plain):
        def __init__(self):
            super().__init__()
            self.extra = nn.Linear(8, 8)
            with torch.no_grad():
                STARTS[start](self.extra)

    with pytest.raises(GraphTrustError, match=r"loads or computes the values of `extra"):
        sharded(Started())


def test_an_initialisation_that_cannot_be_repeated_is_refused():
    module = NodeClassifier(net=Head(8, 3, 0.1, nhid=32))
    nn.init.normal_(module.net.wide.weight)
    with pytest.raises(GraphTrustError, match=r"`net.wide.weight` is .* specially initialised"):
        sharded(module)


def test_a_class_that_no_shard_has_seen_is_not_raised():
    data = make_graph(classes=2)
    assert (sharded(Plain(classes=3, lr=0.01), data).ensemble(data.x, data.edge_index).argmax(1) < 2).all()


def focal(scores, y):
    losses = functional.cross_entropy(scores, y, reduction="none")
    return -((1 - (-losses).exp()) ** 2 * scores.log_softmax(1)[torch.arange(len(y)), y]).mean()


WEIGHTS = torch.tensor([1.0, 3.0, 9.0])
LOSSES = {
    "smoothed": (partial(functional.cross_entropy, label_smoothing=0.1), "prior"),
    "nll": (lambda z, y: nn.NLLLoss(reduction="sum")(z.log_softmax(1), y), "prior"),
    "weighted": (partial(functional.cross_entropy, weight=WEIGHTS), "mean"),
    "weighted by hand": (lambda z, y: (functional.cross_entropy(z, y, reduction="none") * WEIGHTS[y]).mean(), "mean"),
    "focal": (focal, "mean"),
}


@pytest.mark.parametrize(("loss", "aggregate"), LOSSES.values(), ids=LOSSES)
def test_the_prior_is_corrected_only_for_a_loss_that_counts_nodes_alike(loss, aggregate):
    class Own(Plain):
        def loss(self, batch, mask):
            return loss(self(batch.x, batch.edge_index)[mask], batch.y[mask])

    assert sharded(Own()).result.aggregate == aggregate
