# More deletion noise certifies larger radii, and costs accuracy.
program: lightning_graphtrust
project: graphtrust
method: grid
metric: {name: val_accuracy, goal: maximize}
parameters:
  smoothing.edge_noise: {values: [[0.0, 0.2], [0.0, 0.4], [0.0, 0.6], [0.0, 0.8]]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=configs/cora.yaml
  - --config=callbacks/wandb.yaml
  - --smoothing.samples=1000
  - ${args}
