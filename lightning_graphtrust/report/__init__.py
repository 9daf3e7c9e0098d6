"""The record of a run: ``report.json``, what may be shared of it, and its summary in the terminal. Internal."""
