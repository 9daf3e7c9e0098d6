"""The certificate for models whose scores are a PageRank-weighted mean (Bojchevski and Günnemann, NeurIPS 2019).

An edge ``(i, j)`` is entry ``i, j`` of the adjacency matrix: the walk steps from ``i`` to ``j``, and flipping the
entry counts against the budget of ``i``.
"""

from lightning_graphtrust.certify.pagerank.margins import pagerank_margins

__all__ = ["pagerank_margins"]
