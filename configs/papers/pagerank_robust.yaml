# An overlay for pagerank_cora_ml.yaml: train against the worst case that the certificate allows.
pagerank:
  robust_loss: cem
  margin: 1.0
