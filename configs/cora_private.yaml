# Private training on Cora. A linear model has the fewest weights to bury in noise, and propagates when it predicts.
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: Cora
    split: full
model:
  arch: linear
  num_layers: 2
  lr: 0.3
  weight_decay: 0.0
privacy:
  epsilon: 2.0
  delta: 1.0e-5
  clip_norm: 0.1
  num_splits: singleton
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
