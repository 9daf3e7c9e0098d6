"""From beliefs and noisy votes to predictions. This reads no edge, and so costs no ε."""

import numpy as np
import torch
from scipy import optimize
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.core.calibration import best_scale
from lightning_graphtrust.privacy.edge_votes.votes import COUNT

_PRIOR = (1.0, 0.0, 0.0, 0.0, 0.0)  # Without evidence, trust the beliefs alone.


def calibrated(scores: Tensor, labels: Tensor) -> Tensor:
    """Probabilities, at the temperature that suits the rows with a label. The others have -1."""
    scores, held = scores.nan_to_num().log_softmax(1).clamp(min=-1e4), labels >= 0
    return (scores * best_scale(scores[held], labels[held])[0]).softmax(1)


def combined(beliefs: Tensor, votes: Tensor, sigma: float, labels: Tensor) -> Tensor:
    """``[nodes, classes]`` logits: a weighted sum of five signals and two terms per class, fitted to ``labels``."""
    classes, held = beliefs.size(1), labels >= 0
    heard = votes[:, :-1] - votes[:, :-1].mean(1, keepdim=True)
    voters = (votes[:, -1:] / COUNT).clamp(min=0) + 1 + sigma / COUNT
    energy, floor = heard.square().sum(1, keepdim=True), 1 + classes * sigma**2
    signals = torch.stack(
        [
            beliefs.clamp(min=1e-12).log(),
            heard / (floor + energy).sqrt(),
            4 * heard / (16 * floor + energy).sqrt(),
            heard / voters,
            beliefs * (energy / (floor + energy)).sqrt(),
        ],
        dim=2,
    ).numpy()
    context = torch.cat([torch.ones_like(voters), voters.log() - voters.log().mean()], dim=1).numpy()
    start = np.concatenate([_PRIOR, np.zeros(2 * classes)])
    penalty = np.concatenate([np.full(len(_PRIOR), 0.3), np.full(2 * classes, 10.0)])

    def logits(weights: np.ndarray, signals: np.ndarray, context: np.ndarray) -> Tensor:
        return torch.from_numpy(signals @ weights[: len(_PRIOR)] + context @ weights[len(_PRIOR) :].reshape(2, -1))

    fitted, truth = (signals[held.numpy()], context[held.numpy()]), functional.one_hot(labels[held], classes)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, drift = logits(weights, *fitted).log_softmax(1), weights - start
        error = (logs.exp() - truth).numpy()
        gradient = np.concatenate([np.tensordot(error, fitted[0]), (fitted[1].T @ error).ravel()])
        return float(-(logs * truth).sum()) + penalty @ drift**2, gradient + 2 * penalty * drift

    return logits(optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x, signals, context)
