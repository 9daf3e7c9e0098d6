"""The callback for the deterministic edge-hash certificate."""

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.certify.edge_hash.certifier import HashCertifier
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import Kind


class HashCertificate(Certificate[CertificateResult]):
    """Certifies a model's majority vote over hashed subgraphs against added and deleted edges, without sampling.

    fit trains on one subgraph per step, test ends with the certificate of the test nodes, and predict serves the vote.

    Args:
        num_subgraphs: The number of votes. Half of it is the largest radius, and each voter sees that few edges.
        seed: The key of the hash. It is part of the classifier, and need not be secret.
        train_hashed: Train on the subgraphs, without which the vote is less accurate.
        plain: Let predict serve the module's own, uncertified prediction.
        baseline: Also score a student of the model that ignores the edges, and so every attack on them.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> from lightning_graphtrust import NodeClassifier
    >>> from lightning_graphtrust.data import SyntheticDataModule
    >>> data = SyntheticDataModule(num_nodes=100)
    >>> model = NodeClassifier(data.num_features, data.num_classes)
    >>> list(HashCertificate(7, baseline=False).certify(model, data.graph).certified_accuracy)
    [0, 1, 2, 3]
    """

    def __init__(
        self,
        num_subgraphs: int = 12,
        *,
        seed: int = 0,
        train_hashed: bool = True,
        plain: bool = False,
        baseline: bool = True,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        super().__init__(HashCertifier(num_subgraphs, seed, train_hashed), baseline, plain, logits_fn, task)
