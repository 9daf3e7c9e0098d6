# The edge-hash vote on Cora-ML's largest component, with 20 training nodes per class.
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: Cora-ML
    split: per_class
    largest_component: true
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.001
trainer:
  max_epochs: 150
  check_val_every_n_epoch: 50
edge_hash:
  num_subgraphs: 12
