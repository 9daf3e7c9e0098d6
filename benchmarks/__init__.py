"""Long runs: `python -m benchmarks` for speed and scale, and `benchmarks.papers` for accuracy."""
