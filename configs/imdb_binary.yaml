# A three-layer GIN on IMDB-BINARY: 1,000 networks of actors, labelled by genre. Degrees stand in for features.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: IMDB-BINARY
    batch_size: 64
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
    degree_features: true
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
