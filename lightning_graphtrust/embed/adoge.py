"""A-DOGE (Sawlani, Zhao and Akoglu, ICDM 2021): how a graph's spectrum is spread, and how its attributes lie in it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from typing_extensions import Self

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.embed import spectra
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.embed.convert import Wanted, as_batch
from lightning_graphtrust.embed.signals import Signals, choose_signals
from lightning_graphtrust.embed.transformer import GraphTransformer
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count

_FEWER = "Set pairs=False or list a few pairs, lower aggregates, or embed fewer graphs at a time."


class _NotFitted(GraphTrustError, NotFittedError):
    pass


class ADOGE(GraphTransformer):
    """Histograms over the eigenvalues λᵢ of ``deg^(-1/2) A deg^(-1/2)``, and aggregates of each.

    With eigenvectors vᵢ and node signals x and y, the density of states (DOS) weighs λᵢ by 1/n, the local one (LDOS)
    by (x·vᵢ)², and the coupled one (cLDOS) by (x·vᵢ)(y·vᵢ). A row holds the DOS, each LDOS and each cLDOS, and for
    each the bins, the Chebyshev aggregates, the powers and the negative powers. The last are those of bins × centre,
    which stay within float32. D signals give (1 + D(D + 1)/2)(bins + 2 aggregates) features.

    The signals are the one-hot node labels, then the continuous attributes, centred in each graph; without either, the
    centred degree. Each has unit length in each graph, or stays zero. Self-loops are kept, and none is added.

    Args:
        bins: The number of equal bins over [−1, 1]. It must be even.
        aggregates: The number of Chebyshev aggregates, and of powers of both signs together. It must be even.
        signals: attributes uses node labels and features, or the degree if there are none. degree uses only that.
            none leaves the DOS alone.
        pairs: Whether each pair of signals gets a cLDOS, or the pairs of signal numbers that do.
        histogram: smoothed builds histograms from Chebyshev moments. hard bins the eigenvalues of a dense matrix.
        dos_moments: The number of moments behind a smoothed DOS.
        ldos_moments: That behind a smoothed LDOS or cLDOS.
        probes: For larger graphs, estimate the DOS from this many random vectors, which takes O(edges) in place of
            O(nodes × edges). The estimate depends on the order of the nodes.
        dos_total: Whether the DOS adds up to one, or to the number of nodes.
        node_label: The node attribute that holds a category. Each value seen at fit becomes a signal. If x holds
            category numbers, give x here and unset node_features.
        node_features: The node attribute that holds numbers.
        label_columns: How many of its first columns are one-hot labels. The others are centred in each graph. By
            default, the columns that hold only 0 and 1 at fit are labels.
        edge_weights: Use PyG's edge_weight, NetworkX's weight, or a matrix's values.
        seed: The seed of the probes.
        device: Where to compute, such as cuda.
        progress: Show a progress bar.

    Attributes:
        signals_: The signals that ``fit`` chose.

    Example:
        >>> import networkx as nx
        >>> ADOGE(bins=4, aggregates=0, signals="none", histogram="hard").fit_transform([nx.path_graph(2)])
        array([[0.5, 0. , 0. , 0.5]])
    """

    def __init__(
        self,
        bins: int = 50,
        aggregates: int = 100,
        *,
        signals: Literal["attributes", "degree", "none"] = "attributes",
        pairs: bool | Sequence[Sequence[int]] = True,
        histogram: Literal["smoothed", "hard"] = "smoothed",
        dos_moments: int = 10,
        ldos_moments: int = 20,
        probes: int | None = None,
        dos_total: Literal["one", "nodes"] = "one",
        node_label: str | None = None,
        node_features: str | None = "x",
        label_columns: int | None = None,
        edge_weights: bool = True,
        seed: int = 0,
        device: str | torch.device = "cpu",
        progress: bool = False,
    ) -> None:
        self.bins = bins
        self.aggregates = aggregates
        self.signals = signals
        self.pairs = pairs
        self.histogram = histogram
        self.dos_moments = dos_moments
        self.ldos_moments = ldos_moments
        self.probes = probes
        self.dos_total = dos_total
        self.node_label = node_label
        self.node_features = node_features
        self.label_columns = label_columns
        self.edge_weights = edge_weights
        self.seed = seed
        self.device = device
        self.progress = progress

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix the signals, so that all later graphs get the same columns.

        Args:
            X: PyG, NetworkX or SciPy graphs: a list, a data set, a PyG Batch, or one graph.
            y: Ignored.
        """
        batch = self._read(X)
        if self.signals == "attributes":
            require(batch.labels is not None or not self.node_label, f"No graph has `{self.node_label}` on its nodes.")
            named = self.node_features not in (None, "x")
            require(batch.features is not None or not named, f"No graph has `{self.node_features}` on its nodes.")
        self.signals_ = choose_signals(batch, self.signals, self.label_columns)
        self._require_room(1, self._length)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """``[graphs, histograms × (bins + 2 aggregates)]``, for graphs ``X`` of any kind that ``fit`` takes."""
        batch = self._read(X)
        return self._compute(batch, self.aggregates).reshape(len(batch), -1)

    def histograms(self, graphs: Any) -> np.ndarray:
        """``[graphs, histograms, bins]``, in the order of ``histogram_names``."""
        return self._compute(self._read(graphs), 0)

    def histogram_names(self, input_features: Sequence[str] | None = None) -> list[str]:
        """Such as ``ldos[x0]``. ``input_features`` names the columns of the node features."""
        names = self._signals.names(None if input_features is None else list(input_features))
        coupled = (f"ldos[{names[i]}]" if i == j else f"cldos[{names[i]}, {names[j]}]" for i, j in self._pairs().T)
        return ["dos", *coupled]

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Such as ``ldos[x0].bin7``. ``input_features`` names the columns of the node features."""
        self._require_room(12, self._length)  # A name takes about as much as twelve numbers.
        parts = spectra.aggregate_names(self.bins, self.aggregates)
        return np.array([f"{name}.{part}" for name in self.histogram_names(input_features) for part in parts], object)

    @property
    def num_features_out(self) -> int:
        return self._num_histograms * self._length

    @property
    def _signals(self) -> Signals:
        if not hasattr(self, "signals_"):
            raise _NotFitted("ADOGE is not fitted. Call fit on the training graphs first, which fixes the columns.")
        return self.signals_

    @property
    def _length(self) -> int:
        return self.bins + 2 * self.aggregates

    @property
    def _num_histograms(self) -> int:
        count = len(self._signals.names())
        return 1 + count + (self.pairs * count * (count - 1) // 2 if isinstance(self.pairs, bool) else len(self.pairs))

    def _pairs(self) -> np.ndarray:
        """``[2, histograms − 1]``: each signal with itself, then the coupled ones."""
        count = len(self._signals.names())
        own = np.tile(np.arange(count), (2, 1))
        if isinstance(self.pairs, bool):
            return np.hstack([own, np.triu_indices(count, 1)]) if self.pairs else own
        for pair in self.pairs:
            require(
                np.shape(pair) == (2,) and pair[0] != pair[1] and all(number in range(count) for number in pair),
                f"pairs must hold pairs of different signal numbers below {count}, not {pair!r}.",
            )
        return np.hstack([own, np.array(self.pairs, dtype=int).reshape(-1, 2).T])

    def _require_room(self, rows: int, length: int) -> None:
        features = self._num_histograms * length
        require_memory(8 * rows * features, f"{features:,} features for each of {rows:,} graph(s)", _FEWER)

    def _compute(self, batch: GraphBatch, aggregates: int) -> np.ndarray:
        length, hard, device = self.bins + 2 * aggregates, self.histogram == "hard", self._device()
        self._require_room(len(batch) + 2, length)
        require_memory(16 * self.bins * length, f"The aggregates of {self.bins:,} bins", "Use fewer.")
        if hard:
            largest = int(batch.sizes.argmax())
            size = int(batch.sizes[largest])
            what = f"The eigenvectors of graph {batch.names[largest]}"
            require_memory(32 * size * (size + self._num_histograms), what, "Use smoothed histograms.")
        count, size = len(self._signals.names()), int(batch.sizes.max())
        require_memory(24 * self.ldos_moments * count * (size + count), f"The moments of {count:,} signals", _FEWER)
        signals, pairs = self._signals.values(batch), torch.from_numpy(self._pairs()).to(device)
        expand = spectra.aggregate_matrix(self.bins, aggregates)
        to_dos, to_ldos = (
            torch.from_numpy(expand if hard else spectra.smoothing_matrix(moments, self.bins) @ expand).to(device)
            for moments in (self.dos_moments, self.ldos_moments)
        )
        rows, normalised = np.empty((len(batch), 1 + pairs.size(1), length)), batch.normalised()

        def width(size: int) -> float:
            columns = size if hard else min(size, self.probes or size)
            return max(columns, pairs.size(1) if hard else signals.shape[1] * (1 + signals.shape[1] / size))

        for block in normalised.blocks(width, device, equal=hard, progress=self.progress):
            own = torch.from_numpy(np.ascontiguousarray(signals[block.nodes])).to(device)
            if hard:
                dos, ldos = spectra.hard_histograms(block, own, pairs, self.bins).tensor_split([1], dim=1)
            else:
                dos = spectra.trace_moments(block, self.dos_moments, self.probes, self.seed)[:, None]
                ldos = spectra.signal_moments(block, own, pairs, self.ldos_moments) if own.size(1) else own
            rows[block.graphs, :1] = (dos @ to_dos).cpu().numpy()
            if own.size(1):
                rows[block.graphs, 1:] = (ldos @ to_ldos).cpu().numpy()
        if self.dos_total == "nodes":
            rows[:, 0] *= batch.sizes[:, None]
        return rows

    def _read(self, graphs: Any) -> GraphBatch:
        self._check()
        used = self.signals == "attributes"
        keys = (self.node_features, self.node_label) if used else (None, None)
        return as_batch(graphs, Wanted(self.edge_weights, *keys))

    def _check(self) -> None:
        for name, least in (("bins", 2), ("aggregates", 0), ("dos_moments", 1), ("ldos_moments", 1), ("seed", 0)):
            require_count(name, getattr(self, name), least)
        for name, least in (("probes", 1), ("label_columns", 0)):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), least)
        require(self.bins % 2 == 0, "bins must be even: a bin centred on zero has no negative powers.")
        require(self.aggregates % 2 == 0, "aggregates must be even, as half of the powers are negative.")
        require_choice("signals", self.signals, ("attributes", "degree", "none"))
        require_choice("histogram", self.histogram, ("smoothed", "hard"))
        require_choice("dos_total", self.dos_total, ("one", "nodes"))
        require(
            isinstance(self.pairs, bool | list | tuple | np.ndarray), "pairs must be True, False or a list of pairs."
        )
        require(self.probes is None or self.histogram == "smoothed", "probes apply only to smoothed histograms.")

    def _describe(self, settings: dict[str, Any]) -> dict[str, Any]:
        plain = {name: np.asarray(value).tolist() for name, value in settings.items()}
        return {"settings": plain, "signals": asdict(self._signals)}

    def _restore(self, stored: dict[str, Any]) -> Self:
        self.signals_ = Signals(**stored["signals"])
        return self
