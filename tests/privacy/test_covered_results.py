"""By default, nothing that a private model scores or serves depends on its training nodes' data."""

import copy
import pickle

import pytest
import torch
from helpers import fit, make_trainer
from plain import Plain, loader, make_graph

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, EdgePrivacy, HashCertificate, ShardedUnlearning
from lightning_graphtrust.core.withheld import TrainingNodes, withhold
from lightning_graphtrust.data import GraphDataModule


def trained(make=Plain, data=None, **settings):
    module, privacy = make(), DifferentialPrivacy(noise_multiplier=0.1, **settings)
    fit(module, data or make_graph(), privacy)
    return module, privacy


def with_other_secrets(data):
    data = data.clone()
    data.x[:36] = 50 * torch.randn(36, 8)
    return data


def served(module, privacy, data):
    trainer = make_trainer(privacy)
    [scores], [rows] = trainer.test(module, loader(data), verbose=False), trainer.predict(module, loader(data))
    return scores, getattr(rows, "probabilities", rows).tolist()


@pytest.mark.parametrize("make", [Plain, NodeClassifier])
@pytest.mark.parametrize("include_uncovered", [False, True])
def test_only_uncovered_results_follow_the_training_nodes(make, include_uncovered):
    (module, privacy), data = trained(make, include_uncovered=include_uncovered), make_graph()
    first, second = served(module, privacy, data), served(module, privacy, with_other_secrets(data))
    assert (first != second) == include_uncovered and len(first[1]) == (60 if include_uncovered else 24)
    make_trainer(privacy).test(module, loader(data), verbose=False)
    assert privacy.covers("test_accuracy_without_training_nodes")
    assert privacy.covers("test_accuracy") == (make is NodeClassifier and not include_uncovered)


@pytest.mark.parametrize("ids", [True, False])
def test_the_training_graph_is_recognised_without_its_mask_and_keeps_its_ids(ids):
    data = make_graph(ids=ids)
    module, privacy = trained(NodeClassifier, data)
    rest = data.subgraph(~data.train_mask)
    for graph in (data, data.clone().update({"train_mask": None})):
        [rows] = make_trainer(privacy).predict(module, loader(graph))
        assert rows.ids == [str(row + 100 * ids) for row in range(36, 60)]
        torch.testing.assert_close(rows.probabilities, module.eval()(rest.x, rest.edge_index).softmax(1))
    new = make_graph(seed=1, ids=False).update({"train_mask": None})
    assert len(make_trainer(privacy).predict(module, loader(new))[0].ids) == 60


def test_named_training_nodes_are_withheld_whatever_a_new_tables_mask_says():
    data = make_graph().update({"node_id": [f"person{row}" for row in range(60)]})
    module, privacy = trained(NodeClassifier, data)
    [rows] = make_trainer(privacy).predict(module, loader(data.update({"train_mask": torch.arange(60) % 2 == 0})))
    assert rows.ids == data.node_id[36:]


def test_a_certificate_without_a_trainer_leaves_them_out_too():
    (module, _), data = trained(), make_graph()
    first, second = (HashCertificate().certify(module, graph) for graph in (data, with_other_secrets(data)))
    assert first.to_dict() == second.to_dict()


def test_the_nodes_of_an_earlier_fit_stay_withheld():
    module, privacy = trained(NodeClassifier)
    later = make_graph().update({"train_mask": (torch.arange(60) >= 18) & (torch.arange(60) < 40)})
    fit(module, later, privacy, epochs=1)
    assert make_trainer(privacy).predict(module, loader(later))[0].ids == [str(row) for row in range(140, 160)]


def test_a_mark_that_a_store_has_widened_is_kept():
    module, privacy = trained(NodeClassifier)
    withhold(module, TrainingNodes(ids=frozenset({"159"})))
    assert make_trainer(privacy).predict(module, loader(make_graph()))[0].ids == [str(row) for row in range(136, 159)]


def test_our_module_is_served_without_them_straight_from_its_checkpoint():
    fit(NodeClassifier(), make_graph(), DifferentialPrivacy(2.0), epochs=1).save_checkpoint("private.ckpt")
    loaded = NodeClassifier.load_from_checkpoint("private.ckpt")
    assert len(make_trainer().predict(loaded, loader(make_graph()))[0].ids) == 24


def test_a_pickled_module_stays_marked_but_lists_no_ids():
    data = make_graph().update({"node_id": [f"person{row}" for row in range(60)]})
    pickled = pickle.dumps(trained(NodeClassifier, data)[0])
    assert b"person" not in pickled
    assert len(make_trainer().predict(pickle.loads(pickled), loader(data))[0].ids) == 24


def test_a_sampled_batch_is_refused():
    module, privacy = trained()
    with pytest.raises(GraphTrustError, match="include_uncovered"):
        make_trainer(privacy).test(module, loader(make_graph().update({"input_id": torch.arange(3)})))


def test_only_the_weights_of_the_ledger_are_covered():
    module, data, privacy = NodeClassifier(), GraphDataModule(make_graph()), DifferentialPrivacy(2.0)

    def covered(validated, tested):
        make_trainer(privacy).validate(validated, data, verbose=False)
        make_trainer(privacy).test(tested, data, verbose=False)
        return [privacy.covers("val_accuracy"), privacy.covers("test_accuracy"), privacy.covers_results]

    make_trainer(privacy).fit(module, data)
    make_trainer().fit(further := copy.deepcopy(module), data)
    make_trainer(sharded := ShardedUnlearning(num_shards=2)).fit(NodeClassifier(), data)
    assert covered(module, further) == [True, False, False] and covered(further, module) == [False, True, True]
    assert not any(covered(sharded.ensemble, sharded.ensemble)) and not sharded.ensemble.private
    callbacks = [(DifferentialPrivacy(each, max_epsilon=each), ShardedUnlearning(num_shards=1)) for each in (2, 20)]
    for pair in callbacks:
        make_trainer(*pair).fit(NodeClassifier(), data)
    (privacy, own), (_, other) = callbacks
    assert covered(own.ensemble, other.ensemble) == [True, False, False]


def test_a_prediction_does_not_cover_an_earlier_test():
    module, privacy = trained(NodeClassifier, data := make_graph(ids=False))
    unmarked = data.clone().update({"train_mask": None, "edge_index": data.edge_index[:, 2:]})
    make_trainer(privacy).test(module, loader(unmarked), verbose=False)
    make_trainer(privacy).predict(module, loader(data))
    assert privacy.covers_results and not privacy.covers("test_accuracy")


def test_edge_privacy_covers_a_modules_own_score_only_while_it_has_seen_no_edge():
    module, data, privacy, covered = Plain(), make_graph(), EdgePrivacy(2.0), []
    for callbacks in ([privacy], []):
        fit(module, data, *callbacks)
        make_trainer(privacy).test(module, loader(data), verbose=False)
        covered.append(privacy.covers("test_accuracy"))
    assert covered == [True, False]


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_in_a_list_do_not_overrule_the_mask(first):
    data = make_graph().update({"node_id": list(range(first, first + 60))})
    module, privacy = trained(NodeClassifier, data)
    moved = data.subgraph(torch.arange(60).roll(10)).update({"node_id": data.node_id})
    [rows] = make_trainer(privacy).predict(module, loader(moved))
    assert rows.ids and not any(moved.train_mask[int(node) - first] for node in rows.ids)
