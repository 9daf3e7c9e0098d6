# A two-layer GCN on Cora, trained on every node outside the public validation and test sets.
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: Cora
    split: full
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.005
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
