"""Borrowing the global random generators without disturbing their owner."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch


@contextmanager
def forked(device: torch.device) -> Iterator[None]:
    """Put the global generators of torch, NumPy and Python back as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    on_cpu = device.type == "cpu"
    try:
        with torch.random.fork_rng([] if on_cpu else [device], device_type="cuda" if on_cpu else device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with forked(device):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed every GPU, forked or not.
        if device.type != "cpu":
            is_another = device.type == "cuda" and device.index not in (None, torch.cuda.current_device())
            with torch.cuda.device(device) if is_another else nullcontext():
                torch.get_device_module(device).manual_seed(seed)
        yield


def generator_states(device: torch.device) -> tuple[Any, ...]:
    """A value that changes whenever a global generator is used."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), position, [state.numpy().tobytes() for state in states]
