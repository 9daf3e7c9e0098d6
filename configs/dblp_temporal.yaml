# Temporal DBLP has no features, so the network sees only each snapshot's degrees.
data:
  class_path: lightning_graphtrust.data.EvolvingDataModule
  init_args:
    name: DBLP-temporal
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
