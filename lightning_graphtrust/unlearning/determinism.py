"""Making sums come out in the same order, whatever the machine's core count and the caller's settings."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def numerics() -> dict[str, str]:
    """The caller's choices that change the bits, as arguments of :func:`reproducibly`."""
    chosen = {getattr(backend, "fp32_precision", None) for backend in _matmul_backends()}
    with _matmul_precision(None) as precision:
        precision = "medium" if "bf16" in chosen else "high" if "tf32" in chosen else precision
    return {"matmul_precision": precision, "default_dtype": str(torch.get_default_dtype()).removeprefix("torch.")}


@contextmanager
def reproducibly(threads: int, matmul_precision: str = "highest", default_dtype: str = "float32") -> Iterator[None]:
    """For training. An operation without a deterministic CUDA kernel raises an error inside."""
    with ExitStack() as undo, cpu_threads(threads), _matmul_precision(matmul_precision):
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Deterministic cuBLAS needs it.
        torch.use_deterministic_algorithms(True)
        torch.set_default_dtype(getattr(torch, default_dtype))
        torch.backends.cudnn.benchmark = False
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):  # A Trainer switches on its own.
            undo.enter_context(torch.autocast(device, enabled=False))
        with torch.inference_mode(False), torch.enable_grad():
            yield


@contextmanager
def _matmul_precision(precision: str | None) -> Iterator[str]:
    """Yields the earlier one. Torch refuses to tell it while a backend's own ``fp32_precision`` disagrees."""
    with ExitStack() as undo:
        for backend in _matmul_backends():
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
            backend.fp32_precision = "ieee"
        before = torch.get_float32_matmul_precision()
        undo.callback(torch.set_float32_matmul_precision, before)
        torch.set_float32_matmul_precision(precision or before)
        yield before


def _matmul_backends() -> list[Any]:
    """Those with a precision of their own, which came with torch 2.9."""
    backends: Any = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul] if hasattr(backends, "fp32_precision") else []
