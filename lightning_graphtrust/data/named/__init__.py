"""Readers of the named data sets' own files. None of them writes beside those files."""
