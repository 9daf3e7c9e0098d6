"""A vote of hash shards, which withstands poisoned training data.

It joins Deep Partition Aggregation (Levine and Feizi, ICLR 2021) with a division of the served graph by sender. A shard
trains on its own nodes' subgraph, so a poisoned node reaches one shard's weights. If each shard also hears only its own
nodes, the poisoned node's messages reach that same shard alone. One change thus moves one vote.
"""
