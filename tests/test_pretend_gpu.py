"""The device checks can fail: what they rely on is refused by a real device and by the pretend one alike."""

import pytest
import torch

DEVICES = [pytest.param(kind, marks=getattr(pytest.mark, kind)) for kind in ("cuda", "mps")]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "mistake",
    [
        lambda there, here: there + here,
        lambda there, here: torch.cat([there * 2, here]),
        lambda there, here: here[there.long()],
        lambda there, here: there.numpy(),
    ],
)
def test_mixing_devices_is_an_error(device, mistake):
    there, here = torch.ones(3, device=device), torch.ones(3)
    mistake(there.cpu(), here)
    with pytest.raises((RuntimeError, TypeError)):
        mistake(there, here)


@pytest.mark.mps
def test_mps_has_no_float64():
    with pytest.raises(TypeError, match="float64"):
        torch.ones(3, device="mps").double()
