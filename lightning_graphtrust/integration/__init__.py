"""All that touches private attributes of Lightning or W&B, or patches them, for either Lightning package."""
