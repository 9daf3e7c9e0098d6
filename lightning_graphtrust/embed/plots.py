"""Plots of A-DOGE's histograms, for exploration. Each returns a Matplotlib figure and opens no window."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_graphtrust.embed.adoge import ADOGE
from lightning_graphtrust.embed.spectra import bin_centres
from lightning_graphtrust.errors import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXIS = "Eigenvalue (−1: neighbours differ, +1: neighbours agree)"
_MOST_CURVES = 10


def plot_spectral_density(graphs: Any, labels: Sequence[object] | None = None, **settings: Any) -> Figure:
    """The density of states of a graph. Of several, the mean and the middle half for each label.

    Args:
        graphs: One graph or many, as ``ADOGE`` takes them.
        labels: Each graph's group, such as its class.
        settings: For ``ADOGE``, such as ``histogram="hard"`` or ``dos_moments=50``.

    Example:
        >>> len(plot_spectral_density([np.ones((3, 3))], labels=["full"]).axes)
        1
    """
    adoge = ADOGE(**settings).set_params(signals="none")
    batch = adoge._read(graphs)
    densities = adoge.fit(batch).histograms(batch)[:, 0]
    groups = np.array([str(label) for label in ([""] * len(batch) if labels is None else labels)])
    require(len(groups) == len(batch), f"There are {len(batch)} graphs, but {len(groups)} labels.")
    figure, centres = _figure(6.4), bin_centres(adoge.bins)
    axes = figure.subplots()
    curves = []
    for group in (names := np.unique(groups).tolist()):
        own = densities[groups == group]
        curves += axes.plot(centres, own.mean(0), drawstyle="steps-mid")
        low, high = np.quantile(own, [0.25, 0.75], axis=0)
        axes.fill_between(centres, low, high, step="mid", alpha=0.2)
    axes.set(xlabel=_AXIS, ylabel="Share of the eigenvalues", xlim=(-1, 1), ylim=(0, None))
    if labels is not None:
        axes.legend(curves, map(_verbatim, names))
    return figure


def plot_alignment(graph: Any, feature_names: Sequence[str] | None = None, **settings: Any) -> Figure:
    """Where each signal of a graph lies in its spectrum, and how far each pair of signals agrees along the edges.

    The left panel has the LDOS of up to ten signals, those that are least like the DOS. The right one has xᵀSy: the
    first moment of the cLDOS, which is positive if x and y are high on the two ends of an edge.

    Args:
        graph: One graph.
        feature_names: The names of the columns of its node features.
        settings: For ``ADOGE``, such as ``node_label="element"``.

    Example:
        >>> import networkx as nx
        >>> plot_alignment(nx.star_graph(3)).axes[0].get_ylabel()
        'Share of the signal'
    """
    adoge = ADOGE(**settings).set_params(pairs=False)
    batch = adoge._read(graph)
    require(len(batch) == 1, f"plot_alignment takes one graph, not {len(batch)}.")
    dos, *local = adoge.fit(batch).histograms(batch)[0]
    signals, names = adoge.signals_.values(batch), adoge.signals_.names(list(feature_names or ()))
    present = np.flatnonzero(signals.any(0))
    require(len(present), "This graph has no signal that is not zero. Give it node labels or features.")
    shown = sorted(sorted(present, key=lambda number: -abs(local[number] - dos).sum())[:_MOST_CURVES])
    labels, centres, figure = [_verbatim(names[number]) for number in shown], bin_centres(adoge.bins), _figure(10.5)
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    curves = [left.fill_between(centres, dos, step="mid", color="0.85")]
    curves += [left.plot(centres, local[number], drawstyle="steps-mid")[0] for number in shown]
    left.set(xlabel=_AXIS, ylabel="Share of the signal", xlim=(-1, 1), ylim=(0, None))
    left.legend(curves, ["all eigenvalues", *labels], fontsize="small")
    agreement = signals[:, shown].T @ (batch.normalised().adjacency @ signals[:, shown])
    image = right.imshow(agreement, cmap="RdBu_r", vmin=-1, vmax=1)
    right.set_xticks(range(len(shown)), labels, rotation=45, ha="right")
    right.set_yticks(range(len(shown)), labels)
    figure.colorbar(image, label="Agreement along the edges")
    return figure


def _figure(width: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, 3.8), layout="constrained")


def _verbatim(text: str) -> str:
    """Matplotlib would take the text between two dollar signs for a formula."""
    return text.replace("$", r"\$")
