# A deterministic certificate against added and deleted edges. The largest radius is half the number of subgraphs.
edge_hash:
  num_subgraphs: 12
