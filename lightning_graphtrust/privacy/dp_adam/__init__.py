"""DP-Adam on secret subgraphs: the draw, the clipped sum, the noise, and the probe that vouches for a module."""
