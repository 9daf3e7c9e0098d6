"""Making sums come out in the same order, whatever the machine's core count and the caller's settings."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def reproducibly(threads: int, matmul_precision: str = "highest") -> Iterator[None]:
    """For training. An operation without a deterministic CUDA kernel raises an error inside."""
    with ExitStack() as undo, cpu_threads(threads):
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Deterministic cuBLAS needs it.
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision(matmul_precision)
        torch.backends.cudnn.benchmark = False
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):  # A Trainer switches on its own.
            undo.enter_context(torch.autocast(device, enabled=False))
        with torch.inference_mode(False), torch.enable_grad():
            yield
