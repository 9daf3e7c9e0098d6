# A two-layer GCN on PubMed, trained on every node outside the public validation and test sets.
# The settings are common defaults: they have not been tried on the real files.
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: PubMed
    split: full
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
