"""A guarantee's own state, such as a student or a noisy release, as safetensors bytes."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lightning_graphtrust.core.files import STATE_SUFFIX, canonical_json

LOCAL = "local/"  # A name that starts with this stays in the run, and is never exported.
_VALUES = "values.json"


def encode_state(state: Mapping[str, Any]) -> bytes:
    """``state`` holds tensors and JSON values, by name.

    >>> decode_state(encode_state({"votes": torch.ones(2), "ids": ["a", "b"]}))
    {'votes': tensor([1., 1.]), 'ids': ['a', 'b']}
    """
    tensors = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in state.items()
        if isinstance(value, Tensor)
    }
    values = canonical_json({name: value for name, value in state.items() if name not in tensors})
    return safetensors.torch.save(tensors | {_VALUES: torch.frombuffer(bytearray(values), dtype=torch.uint8)})


def decode_state(content: bytes) -> dict[str, Any]:
    tensors = safetensors.torch.load(content)
    values = json.loads(tensors.pop(_VALUES).numpy().tobytes())
    return {**tensors, **values}


def exported_state(content: bytes) -> bytes:
    return encode_state({name: value for name, value in decode_state(content).items() if not name.startswith(LOCAL)})


def state_files(guarantees: Mapping[str, Any]) -> dict[str, bytes]:
    """The ``served_state()`` of each callback that has any, under its file's name in a run or an export."""
    states = {key: each.served_state() for key, each in guarantees.items() if hasattr(each, "served_state")}
    return {key + STATE_SUFFIX: encode_state(state) for key, state in states.items() if state}
