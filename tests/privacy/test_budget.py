"""ε never falls because a run stopped early, went back, or loaded another run."""

import math
import shutil

import pytest
import torch
from helpers import fit, make_trainer, weights
from lightning.pytorch import Callback, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from plain import Plain, loader, make_graph
from scipy.stats import norm

from lightning_graphtrust import GraphTrustError, GraphTrustWarning
from lightning_graphtrust.callbacks import DifferentialPrivacy
from lightning_graphtrust.privacy.accounting import Ledger

pytestmark = pytest.mark.filterwarnings("ignore::lightning_graphtrust.errors.GraphTrustWarning")


class Stops(Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = trainer.global_step == 2


def resume(privacy, path, epochs, module=None):
    module = module or Plain()
    make_trainer(privacy, epochs=epochs).fit(module, loader(make_graph()), ckpt_path=path, weights_only=True)
    return module


@pytest.mark.parametrize("stopping", [Stops, lambda: EarlyStopping("val_loss", min_delta=99, patience=1)])
def test_a_run_that_stops_early_is_charged_its_whole_plan_and_can_finish_it(stopping):
    privacy = DifferentialPrivacy(2.0)
    with pytest.warns(GraphTrustWarning, match="stopped after 2 steps"):
        trainer = fit(Plain(), make_graph(), privacy, stopping(), validate=True, epochs=4)
    assert trainer.global_step == 2 and 1.98 < privacy.result.epsilon <= 2
    trainer.save_checkpoint("two.ckpt")
    with pytest.raises(GraphTrustError, match="would pass the privacy budget"):
        fit(Plain(), make_graph(), privacy, epochs=1)
    resume(resumed := DifferentialPrivacy(2.0), "two.ckpt", epochs=4)
    assert resumed.result == privacy.result and resumed.state_dict()["ledger"][0][2] == 4


def test_the_best_checkpoint_carries_the_cost_of_those_it_was_chosen_over():
    class FirstIsBest(Plain):
        def validation_step(self, batch, batch_idx):
            self.log("val_loss", self.loss(batch, batch.val_mask).tanh() + self.current_epoch, batch_size=1)

    privacy, best = DifferentialPrivacy(2.0), ModelCheckpoint(monitor="val_loss")
    fit(FirstIsBest(), make_graph(), privacy, best, validate=True, epochs=4)
    reopened = DifferentialPrivacy(2.0)
    make_trainer(reopened).test(Plain(), loader(make_graph()), ckpt_path=best.best_model_path, verbose=False)
    assert "step=1" in best.best_model_path and reopened.result == privacy.result


def test_a_used_callback_does_not_vouch_for_another_runs_checkpoint():
    fit(Plain(), make_graph(), epochs=1).save_checkpoint("plain.ckpt")
    fit(Plain(), make_graph(), loud := DifferentialPrivacy(noise_multiplier=0.5), epochs=1).save_checkpoint("loud.ckpt")
    privacy = DifferentialPrivacy(noise_multiplier=50)
    fit(Plain(), make_graph(), privacy, epochs=2)
    with pytest.raises(GraphTrustError, match="ledger records 0"):
        resume(privacy, "plain.ckpt", epochs=2)
    resume(privacy, "loud.ckpt", epochs=2)
    assert privacy.result.epsilon >= loud.result.epsilon


def test_a_ledger_covers_another_once():
    first, second = Ledger.from_list([[1, 1, 3], [2, 1, 1]]), Ledger.from_list([[1, 1, 2], [3, 1, 4], [1, 1, 2]])
    both = first.covering(second)
    assert both.to_list() == [[1, 1, 3], [2, 1, 1], [3, 1, 4], [1, 1, 1]]
    assert both.covering(first) == both.covering(second) == both and first.first(2).covering(first) == first


def test_resuming_under_one_seed_draws_new_noise_and_keeps_random_buffers():
    def make():
        module = Plain(dropout=0.0)
        module.register_buffer("projection", torch.rand(3))
        return module

    fit(
        make(), make_graph(), DifferentialPrivacy(noise_multiplier=5, independent_weights=True), epochs=1
    ).save_checkpoint("one.ckpt")
    state = torch.load("one.ckpt", weights_only=True)["callbacks"]["DifferentialPrivacy"]
    assert state.keys() == {"format", "ledger", "reserved", "unit", "snapshots", "journal", "node_type"}
    runs = []
    for _ in range(2):
        seed_everything(7)
        runs.append(weights(resume(DifferentialPrivacy(noise_multiplier=5), "one.ckpt", 2, make())))
    assert (runs[0] != runs[1]).float().mean() > 0.9


def test_every_checkpoint_and_a_stop_by_exception_are_charged_the_plan():
    class Prunes(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.global_step == 2:
                raise TimeoutError

    privacy, loaded, saving = DifferentialPrivacy(2.0), DifferentialPrivacy(2.0), ModelCheckpoint("saved")
    with pytest.raises(TimeoutError):
        fit(Plain(), make_graph(), privacy, Prunes(), saving, epochs=9)
    make_trainer(loaded).validate(Plain(), loader(make_graph()), saving.best_model_path, verbose=False)
    assert "step=2" in saving.best_model_path and privacy.result.steps == loaded.result.steps == 9


@pytest.mark.parametrize("has_journal", [True, False])
def test_steps_after_an_older_checkpoint_are_charged_on_resuming(has_journal):
    class Crashes(Callback):
        def on_train_epoch_start(self, trainer, module):
            if trainer.global_step == 2:
                trainer.save_checkpoint("two.ckpt")
            if trainer.global_step == 5:
                raise TimeoutError

    with pytest.raises(TimeoutError):
        fit(Plain(), make_graph(), DifferentialPrivacy(2.0), Crashes(), epochs=9)
    if has_journal:  # Five steps were taken, so four are left of the plan.
        trainer = make_trainer(privacy := DifferentialPrivacy(2.0), epochs=9)
        trainer.fit(Plain(), loader(make_graph()), ckpt_path="two.ckpt", weights_only=True)
        assert trainer.global_step == 2 + 4 and privacy.result.steps == 9 and privacy.result.epsilon <= 2
    else:
        shutil.rmtree("cache")
    with pytest.raises(GraphTrustError, match="would pass the privacy budget"):
        resume(DifferentialPrivacy(2.0), "two.ckpt", epochs=9)
    resume(privacy := DifferentialPrivacy(2.0, max_epsilon=9), "two.ckpt", epochs=9)
    assert privacy.result.steps == 9 + 7


def test_a_further_fit_counts_for_whoever_resumes_the_first():
    fit(module := Plain(), make_graph(), privacy := DifferentialPrivacy(noise_multiplier=5)).save_checkpoint(
        "three.ckpt"
    )
    fit(module, make_graph(), privacy, epochs=4)
    resume(resumed := DifferentialPrivacy(noise_multiplier=5), "three.ckpt", epochs=5)
    assert resumed.result.steps == 3 + 4 + 2


@pytest.mark.parametrize("delta", [1e-10, 1e-12, 1e-13])
def test_a_tiny_delta_is_no_lower_than_the_gaussian_formula_allows(delta):
    epsilon, shift = Ledger(((200 / 3, 1.0, 10_000),)).epsilon(delta), 1.5
    assert norm.cdf(shift / 2 - epsilon / shift) - math.exp(epsilon) * norm.cdf(-shift / 2 - epsilon / shift) <= delta
