"""Training each shard with the module's own hooks and optimizer, in a Trainer of its own."""
