"""Node-level differential privacy: graph splitting, per-subgraph gradients and accounting. Internal."""
