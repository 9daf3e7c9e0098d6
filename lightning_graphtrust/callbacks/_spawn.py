from lightning_graphtrust.integration.processes import ORIGINALS, on_ranks, spawns, stay_in_process  # noqa: F401
