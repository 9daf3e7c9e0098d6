"""Edge privacy from one noisy release: each node hears a weighted sum of its neighbours' edge-free beliefs."""
