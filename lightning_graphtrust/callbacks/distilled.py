"""The callback for the distilled certificate."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks.certificate import Certificate
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.distilled.certifier import DistilledCertifier
from lightning_graphtrust.certify.distilled.student import Student
from lightning_graphtrust.certify.result import CertificateResult
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.task import Kind


class DistilledCertificate(Certificate[CertificateResult]):
    """Certifies an edge-free student of any model against edge flips, injected nodes and controlled nodes, in one pass.

    fit ends by distilling the student from the training graph, test ends with the certificate of the test nodes, and
    predict serves the student. Where it is unsure, the node's neighbours vote. The radii are exact.

    Args:
        margin: The lead of the student's best class at which a node answers alone, and withstands any number of
            changes. More gives a more accurate but less robust classifier, and 0 the student by itself.
        plain: Let predict serve the module's own, uncertified prediction.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> from lightning_graphtrust import NodeClassifier
    >>> from lightning_graphtrust.data import SyntheticDataModule
    >>> data = SyntheticDataModule(num_nodes=100)
    >>> model = NodeClassifier(data.num_features, data.num_classes)
    >>> list(DistilledCertificate().certify(model, data.graph).rows().radius)
    ['edge_flips', 'injected_nodes', 'controlled_nodes']
    """

    certifier: DistilledCertifier

    def __init__(
        self, margin: float = 0.05, *, plain: bool = False, logits_fn: LogitsFn | None = None, task: Kind | None = None
    ) -> None:
        super().__init__(DistilledCertifier(margin), None, plain, logits_fn, task)

    def distil(self, module: nn.Module, data: Data) -> None:
        """Fit the student without a Trainer. Otherwise ``certify`` does, on the graph that it certifies.

        Args:
            module: The trained model.
            data: The graph that it was trained on, or another that no attacker has touched.
        """
        predictor, graph = self._read(module, read_source(data, module))
        self.certifier.distil(predictor, self._public(module, graph), Context())

    def served_state(self) -> dict[str, Any] | None:
        """The student, for a run directory or an export."""
        student = self.certifier.student
        return student.tensors() | {"origin": self.certifier.origin} if student else None

    def load_served_state(self, state: dict[str, Any]) -> None:
        self.certifier.student = Student(**{name: value for name, value in state.items() if isinstance(value, Tensor)})
        self.certifier.origin = state["origin"]

    @override
    def on_store_change(self, unlearning: Any) -> None:
        self.certifier.student = None  # It may hold what has just been forgotten.
        super().on_store_change(unlearning)

    @override
    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_end(trainer, pl_module)
        self.certifier.student = None
        # Shards leave this module untrained, and privacy hides the training graph. Their student waits for the test.
        if self._fitted and (graph := self._fitted[1]):
            self.certifier.distil(self._predictor(pl_module, self.job.source()), graph, Context(self.job.ranks))

    @override
    def outcome(self) -> Any:
        return super().outcome(), self.served_state()

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        certified, state = outcome
        self.certifier.student = None
        if certified:
            super().adopt(certified, pl_module)
        if state:
            self.load_served_state(state)
