"""From records with times to snapshots."""
