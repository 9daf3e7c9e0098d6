"""One module per section of docs/performance.md, each with ``measure()``."""
