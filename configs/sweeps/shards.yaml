# More shards make a request cheaper. Only the hash partition forgets without conditions: see docs/unlearning.md.
program: lightning_graphtrust
project: graphtrust
method: grid
metric: {name: val_accuracy, goal: maximize}
parameters:
  unlearning.num_shards: {values: [5, 10, 20]}
  unlearning.partition: {values: [hash, gpfb_fast, gpfb_sr]}
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - fit
  - --config=configs/cora.yaml
  - --config=callbacks/wandb.yaml
  - ${args}
