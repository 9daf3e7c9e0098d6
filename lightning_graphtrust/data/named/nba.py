"""The basketball players of Dai and Wang (2021)."""

from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

from lightning_graphtrust.data.named.common import NamedGraph, parsing, rows_of, simple_edges, unique_ids


def read_nba(folder: Path) -> NamedGraph:
    """Ids are read as text, since some exceed 2^53."""
    import pandas as pd

    with parsing(folder / "nba.csv", "the NBA player table") as path:
        players = pd.read_csv(path, dtype={"user_id": str, "SALARY": np.int64})
        ids, y = unique_ids(players.pop("user_id")), torch.tensor(players.pop("SALARY").to_numpy())
        x = torch.tensor(players.to_numpy(np.float32)).contiguous()
    with parsing(folder / "nba_relationship.txt", "the NBA edge list") as path:
        source, target = rows_of(pd.read_csv(path, sep="\t", header=None, dtype=str), ids).T
        edge_index, notes = simple_edges(source, target, len(ids))
    # The statistics run from fractions to hundreds. Unlike standardising, this needs no other player's values.
    data = Data(x=x.asinh(), edge_index=edge_index, y=y, node_id=ids.tolist())
    return NamedGraph(data, ["low_salary", "high_salary"], notes)
