"""A process must end, even if gloo's threads are still busy with its last collective."""

import faulthandler
import sys

import torch

from lightning_graphtrust.integration.processes import _close_group


def gather_and_close(rank, folder):
    sys.setswitchinterval(1)  # Gloo's threads then get the GIL only when it is given up.
    faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)
    for attempt in range(20):
        torch.distributed.init_process_group("gloo", f"file://{folder}/group{attempt}", rank=rank, world_size=2)
        torch.distributed.all_gather_object([None, None], None)
        _close_group()
    (folder / f"rank{rank}").write_text(str(torch.distributed.is_initialized()))


def test_a_group_closes_right_after_a_collective(tmp_path):
    torch.multiprocessing.spawn(gather_and_close, (tmp_path,), nprocs=2)
    assert [(tmp_path / f"rank{rank}").read_text() for rank in range(2)] == ["False", "False"]
