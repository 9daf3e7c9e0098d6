"""What every method builds on. Nothing here imports Lightning."""
