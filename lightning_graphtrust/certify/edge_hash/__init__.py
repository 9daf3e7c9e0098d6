"""The deterministic edge-hash vote (Xia et al., GNNCert, ICLR 2024).

A hash of the unordered pair of its ends' ids puts each edge into one of T subgraphs, and each subgraph gets one vote.
Whatever an attacker does to the edges between two nodes changes one subgraph, and so at most one vote.
"""
