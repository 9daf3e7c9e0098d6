"""The usual scores of each kind of task, from ``[rows, outputs]`` scores and the targets of labelled rows."""

import warnings

from torch import Tensor
from torch.nn import functional
from torchmetrics.functional import classification, r2_score


def of_classes(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Loss, accuracy, macro-F1 and one-against-rest AUROC."""
    classes, probabilities = logits.size(1), logits.softmax(1)
    scores = {
        "loss": functional.cross_entropy(logits, labels),
        "accuracy": classification.multiclass_accuracy(probabilities, labels, classes, average="micro"),
        "macro_f1": classification.multiclass_f1_score(probabilities, labels, classes, average="macro"),
    }
    # torchmetrics scores an absent class as 0, which would drag the mean down.
    if len(present := labels.unique()) > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            each = classification.multiclass_auroc(probabilities, labels, classes, average=None)
        scores["auroc"] = each[present].mean()
    return scores


def of_labels(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Loss, accuracy, micro-F1 and micro-AUROC, over the labels that are known."""
    known = labels.isfinite()
    logits, labels = logits[known], labels[known]
    probabilities, truth = logits.sigmoid(), labels.round().long()
    scores = {
        "loss": functional.binary_cross_entropy_with_logits(logits, labels),
        "accuracy": classification.binary_accuracy(probabilities, truth),
        "micro_f1": classification.binary_f1_score(probabilities, truth),
    }
    if len(truth.unique()) > 1:
        scores["auroc"] = classification.binary_auroc(probabilities, truth)
    return scores


def of_values(values: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """The mean squared error as the loss, the mean absolute error, and R² over the rows with every target."""
    errors, whole = (values - targets)[targets.isfinite()], targets.isfinite().all(1)
    scores = {"loss": errors.square().mean(), "mae": errors.abs().mean()}
    if whole.sum() > 1:
        scores["r2"] = r2_score(values[whole], targets[whole])
    return scores
