# ε by the number of subgraphs that a private step cuts the graph into. Every trial spends privacy: see docs/wandb.md.
program: lightning_graphtrust
project: graphtrust
method: grid
metric: {name: val_accuracy, goal: maximize}
parameters:
  privacy.epsilon: {values: [1, 2, 4, 8]}
  privacy.num_splits: {values: [10, 100, singleton]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=configs/cora_private.yaml
  - --config=callbacks/wandb.yaml
  - ${args}
