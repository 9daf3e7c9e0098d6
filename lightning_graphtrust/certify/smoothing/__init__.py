"""Randomized smoothing: the majority vote under noise (Bojchevski, Gasteiger and Günnemann, ICML 2020)."""
