# Differential privacy for each edge. Of our models, ridge usually predicts best without edges.
edge_privacy:
  epsilon: 4.0
  delta: 1.0e-5
model:
  arch: ridge
