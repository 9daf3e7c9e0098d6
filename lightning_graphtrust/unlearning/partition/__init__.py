"""The partitions that read the data, and their scores."""

from lightning_graphtrust.unlearning.partition.assignment import Assignment, checked_assignment, partition

__all__ = ["Assignment", "checked_assignment", "partition"]
