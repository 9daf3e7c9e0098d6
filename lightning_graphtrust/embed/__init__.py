"""Whole-graph embeddings."""
