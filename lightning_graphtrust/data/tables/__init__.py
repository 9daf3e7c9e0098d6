"""Reading tables as they really come. Importing this loads pyarrow, so DataModules do it when they load."""

from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table
from lightning_graphtrust.data.tables.edges import read_edges
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.times import read_times

__all__ = [
    "Column",
    "Dialect",
    "IdIndex",
    "Key",
    "Table",
    "read_edges",
    "read_ids",
    "read_numbers",
    "read_table",
    "read_times",
]
