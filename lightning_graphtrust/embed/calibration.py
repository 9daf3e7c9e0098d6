"""How much Gaussian noise makes densities private at the level of one edge. Only public numbers go in."""

import math
import os
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from lightning_graphtrust.embed.patterns import Pattern

_TINY = 1e-290  # A bound that underflows is raised to this, so that no density goes without noise.
_ROUNDING = 2.0**-52  # Twice the relative error of one operation, which leaves room for products of errors.
_GRID_BITS = 12


def sensitivities(patterns: Sequence[Pattern], sizes: np.ndarray, max_degree: int | None) -> np.ndarray:
    """``[graphs, patterns]``: the most that one edge changes a density, (2e/n²)(Δ/n)^(m−c−1).

    The pattern has m nodes, e edges and c components. Δ is the declared bound on the degrees of both graphs, or n − 1.
    A map that uses the edge sends one of e pattern edges to it, in one of 2 ways. Each further node of that component
    then has Δ images. Each other component has n for its first node, and Δ for the others.

    The bound is for the densities as computed, so it includes their rounding. They are sums and products of numbers
    that are not negative, with at most m(n + 3) + 2e roundings in any term, and they are at most (Δ/n)^(m−c).
    """
    n = sizes.astype(float)[:, None]
    nodes, edges = np.array([(pattern.num_nodes, len(pattern.edges)) for pattern in patterns]).T
    steps = np.array([max(pattern.num_nodes - pattern.num_components - 1, 0) for pattern in patterns])
    degree = n - 1 if max_degree is None else np.minimum(n - 1, max_degree)
    error = _ROUNDING * (nodes * (n + 3) + 2 * edges) * degree / n  # For each of the two graphs.
    bounds = np.maximum(2 * (edges / n**2 + error) * (degree / n) ** steps, _TINY)
    return np.where((edges > 0) & (n > 1), bounds, 0)


def analytic_multiplier(epsilon: float, delta: float) -> float:
    """The least σ that makes a Gaussian mechanism of L2 sensitivity 1 (ε, δ)-private (Balle and Wang, 2018)."""

    def suffices(z: float) -> bool:
        first = special.log_ndtr(1 / (2 * z) - epsilon * z)
        second = epsilon + special.log_ndtr(-1 / (2 * z) - epsilon * z)
        return bool(math.exp(first) * -math.expm1(min(second - first, 0)) <= delta)

    return _least(suffices)


def tcdp_epsilon(rho: float, count: int, delta: float) -> float:
    """The ε of the paper's calibration for ``count`` densities, with ρ′ = ``rho`` and β = ρ′/5."""
    beta, log = rho / 5, -math.log(delta)
    total, omega = 2 * rho + 4 * count * beta**2, 1 / (4 * beta)
    if omega <= 1:
        return math.inf
    return total + 2 * math.sqrt(total * log) if log <= (omega - 1) ** 2 * total else total * omega + log / (omega - 1)


def tcdp_multiplier(epsilon: float, count: int, delta: float) -> float:
    """The least 1/√(2ρ′) whose ε is within the budget."""
    return _least(lambda z: tcdp_epsilon(1 / (2 * z**2), count, delta) <= epsilon)


def secret_normal(shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal values straight from the operating system's entropy. No seed can repeat them."""
    words = np.frombuffer(os.urandom(40 * math.prod(shape)), dtype=np.uint64).reshape(5, *shape)
    # With the 53 bits of one double the tails would end at 8σ, and a value past that would give its graph away.
    uniform = np.full(shape, 0.5)
    for word in words[1:]:
        uniform = (uniform + word) / 2.0**64
    return np.asarray(special.ndtri(uniform / 2) * np.where(words[0] & 1, 1, -1))


def on_grid(values: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Rounded to a power of two near σ/4,096.

    The lowest bits of a floating-point sum tell its terms apart (Mironov, 2012): only a density of 0 can give a value
    near 0 that is finer than the density's own last bit. Every density can give every point of this grid.
    """
    step = np.ldexp(1.0, np.frexp(sigma)[1] - _GRID_BITS - 1)
    return np.where(sigma > 0, np.round(values / step) * step, values)


def _least(suffices: Callable[[float], bool]) -> float:
    """By bisection, on the side that suffices."""
    low, high = 1e-6, 1.0
    while not suffices(high):
        low, high = high, 2 * high
    for _ in range(64):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high * (1 + 1e-9)  # Room for the rounding of the bounds and of σ.
