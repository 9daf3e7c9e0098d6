"""The record of a run: ``report.json``, its page, its summary in the terminal and what may be shared. Internal."""
