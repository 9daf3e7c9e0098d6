"""From scores to shards, without passing any shard's room."""

import numpy as np


def fill(scores: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Scan ``[nodes, shards]`` scores in descending order, taking a pair if its node is free and its shard has room.

    Until a shard fills, the scan only gives each node its best open shard. So it takes one stage per shard, and never
    sorts all pairs. ``room`` must hold all nodes.
    """
    room = room.copy()
    shard = np.empty(len(scores), dtype=np.int64)
    free = np.arange(len(scores))
    choice = np.zeros(len(scores), dtype=np.min_scalar_type(len(room)))
    value = np.zeros(len(scores), dtype=scores.dtype)
    undecided = free
    while len(free):
        open_shards = room.nonzero()[0]
        offers = scores[free[undecided]][:, open_shards]
        choice[undecided], value[undecided] = open_shards[offers.argmax(1)], offers.max(1)
        order = np.argsort(-value, kind="stable")
        free, choice, value = free[order], choice[order], value[order]

        demand = np.bincount(choice, minlength=len(room))
        last_seats = (demand.cumsum() - demand + room - 1)[(demand >= room) & (room > 0)]
        stop = np.argsort(choice, kind="stable")[last_seats].min(initial=len(free)) + 1
        shard[free[:stop]] = choice[:stop]
        room -= np.bincount(choice[:stop], minlength=len(room))
        free, choice, value = free[stop:], choice[stop:], value[stop:]
        undecided = (room[choice] == 0).nonzero()[0]
    return shard


def class_quotas(class_sizes: np.ndarray, num_shards: int) -> np.ndarray:
    """``[classes, shards]``: equal shares, with the remainders dealt round-robin from one class on to the next."""
    ends = class_sizes.cumsum()[:, None]
    dealt_until = (np.pad(ends, ((1, 0), (0, 0))) - np.arange(num_shards) + num_shards - 1) // num_shards
    return np.diff(dealt_until, axis=0)


def round_to_quotas(scores: np.ndarray, classes: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Each node's shard, such that every shard has its quota of each class. The nodes in ``last`` take what is left."""
    shard = np.empty(len(scores), dtype=np.int64)
    sizes = np.bincount(classes)
    members = np.split(np.argsort(classes, kind="stable"), sizes.cumsum()[:-1])
    for rows, room in zip(members, class_quotas(sizes, scores.shape[1]), strict=True):
        first, rest = rows[~last[rows]], rows[last[rows]]
        shard[first] = fill(scores[first], room)
        shard[rest] = np.repeat(np.arange(len(room)), room - np.bincount(shard[first], minlength=len(room)))
    return shard
