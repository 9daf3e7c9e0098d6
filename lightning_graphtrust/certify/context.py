"""The circumstances of one call of a certifier."""

from dataclasses import dataclass, field

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.ranks import Ranks


@dataclass(frozen=True)
class Context:
    """What a certifier is told besides the model and the graph.

    Attributes:
        ranks: The processes that share the work. Each makes the same call, and gets the same answer.
        progress: Whether to show progress bars.
        among: The number of predictions that are served together, if this graph holds only some of them.
        training: The graph that the model learnt from, if it is known. Under privacy, one without training nodes.
    """

    ranks: Ranks = field(default_factory=Ranks)
    progress: bool = False
    among: int = 0
    training: Graph | None = None
