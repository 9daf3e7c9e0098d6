"""Reading tables as they really come. Importing this loads pyarrow, so DataModules do it when they load."""

from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table
from lightning_graphtrust.data.tables.edges import EdgeList, read_edges, read_weights
from lightning_graphtrust.data.tables.features import FeatureOptions, encode_features, read_features
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids, unique_rows
from lightning_graphtrust.data.tables.labels import read_labels, read_split
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.times import read_times

__all__ = [
    "Column",
    "Dialect",
    "EdgeList",
    "FeatureOptions",
    "IdIndex",
    "Key",
    "Table",
    "encode_features",
    "read_edges",
    "read_features",
    "read_ids",
    "read_labels",
    "read_numbers",
    "read_split",
    "read_table",
    "read_times",
    "read_weights",
    "unique_rows",
]
