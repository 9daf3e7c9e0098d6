# A three-layer GIN on PROTEINS, with one vote per graph under edge deletions.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: PROTEINS
    batch_size: 64
    node_attributes: false
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
smoothing:
  edge_noise: [0.0, 0.4]
  samples: 1000
  alpha: 0.01
