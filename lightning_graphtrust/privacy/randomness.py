"""Randomness that no seed can replay: the operating system's, and OpenSSL's generator, which is seeded by it."""

import math
import os
import random
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.seeding import forked
from lightning_graphtrust.errors import require

# Where the 624 Mersenne Twister words lie in torch's serialised CPU generator, one per eight bytes.
_STATE_BYTES, _WORDS_START, _WORDS = 5056, 24, 624


def uniform(count: int, device: torch.device | None = None) -> Tensor:
    """``count`` float64 draws from the open interval (0, 1)."""
    words = torch.from_numpy(np.frombuffer(bytearray(ssl.RAND_bytes(8 * count)), dtype=np.int64)).to(device)
    return words.bitwise_and_(2**52 - 1).double().add_(0.5).mul_(2.0**-52)


def gaussian(shape: torch.Size, device: torch.device | None = None) -> Tensor:
    """Standard normal float64 draws, by the Box–Muller transform."""
    count = shape.numel()
    first, second = uniform(2 * ((count + 1) // 2), device).view(2, -1)
    radius, angle = first.log_().mul_(-2).sqrt_(), second.mul_(2 * math.pi)
    return torch.stack([angle.cos(), angle.sin_()]).mul_(radius).view(-1)[:count].view(shape)


@contextmanager
def secret_generators(device: torch.device) -> Iterator[None]:
    """Inside, the global generators of torch, NumPy and Python are unpredictable. Afterwards they are as before.

    With a known seed, one more node shifts the dropout masks of all the nodes after it, and so changes their
    gradients too.
    """
    with forked(device):
        random.seed(secrets.randbits(256))
        np.random.seed(np.frombuffer(os.urandom(32), dtype=np.uint32))
        if device.type == "cuda":  # Its generator has a 64-bit key, and a counter that can be secret too.
            generator = torch.cuda.default_generators[device.index or 0]
            generator.manual_seed(secrets.randbits(64)).set_offset(4 * secrets.randbits(60))
        elif device.type != "cpu":
            torch.get_device_module(device).manual_seed(secrets.randbits(63))
        torch.default_generator.manual_seed(secrets.randbits(63))
        # manual_seed gives the CPU generator only 32 bits, few enough to search. Fill its whole state.
        state = torch.get_rng_state()
        require(len(state) == _STATE_BYTES, f"Private training does not support torch {torch.__version__}'s generator.")
        words = np.frombuffer(os.urandom(4 * _WORDS), dtype=np.uint32).astype(np.uint64)
        state[_WORDS_START : _WORDS_START + 8 * _WORDS] = torch.from_numpy(words.view(np.uint8))
        torch.set_rng_state(state)
        yield
