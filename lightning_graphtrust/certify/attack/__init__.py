"""Attacks within a threat model, which bound a certificate from above."""
