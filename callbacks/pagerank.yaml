# The exact certificate against edge removals, for --model.arch ppnp, label_propagation or feature_propagation.
# The attacker may flip max(degree - 11 + strength, 0) edges of each node.
pagerank:
  threat: remove
  strength: 6
