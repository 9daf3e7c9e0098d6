# An exact certificate against edge flips, injected nodes and controlled nodes, for any model and in one pass.
# Below this margin a node asks its neighbours. More is more accurate, and less robust.
distilled:
  margin: 0.05
