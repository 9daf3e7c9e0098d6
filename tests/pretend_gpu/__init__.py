"""Makes a CPU strict about devices, as CUDA or MPS is: ``pytest --pretend-device cuda -m cuda``.

Tensors stay CPU tensors, so values, autograd and sparse layouts work. A storage that is "on the device" carries a mark,
and a call that a GPU would refuse raises. That finds device mix-ups. It says nothing of real kernels, memory or speed.
"""

from pretend_gpu.backends import install

__all__ = ["install"]
