"""Differential privacy: the ledger, the result and the audit, and one folder for each mechanism."""
