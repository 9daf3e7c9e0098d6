# An overlay for pagerank_cora_ml.yaml: train against the worst case that the certificate allows.
# The loss reaches only training nodes, and 20 per class are too few to carry over to the others. So 60% train here.
data:
  init_args:
    split: random
pagerank:
  robust_loss: cem
  margin: 1.0
