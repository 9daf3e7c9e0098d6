import pytest
import torch

from lightning_graphtrust.privacy import randomness


@pytest.fixture
def no_noise(monkeypatch):
    monkeypatch.setattr(randomness, "gaussian", lambda shape, device: torch.zeros(shape, device=device))


@pytest.fixture
def replay(monkeypatch):
    """Test-only noise and draws. Call it to start both streams again."""
    draws, noise = torch.Generator(), torch.Generator()
    monkeypatch.setattr(randomness, "uniform", lambda n: torch.rand(n, generator=draws, dtype=torch.float64))
    monkeypatch.setattr(randomness, "gaussian", lambda shape, device: torch.randn(shape, generator=noise).to(device))
    return lambda: (draws.manual_seed(1), noise.manual_seed(2), torch.manual_seed(3))
