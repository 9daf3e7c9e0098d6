"""Differential privacy for nodes or whole graphs: the secret draw, clipping, accounting and the audit. Internal."""
