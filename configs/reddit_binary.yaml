# A three-layer GIN on REDDIT-BINARY: 2,000 discussion threads, labelled by kind. Degrees stand in for features.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: REDDIT-BINARY
    batch_size: 32
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
    degree_features: true
    hidden_channels: 32
trainer:
  max_epochs: 15
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
