# A three-layer GIN on AIDS: 2,000 molecules, labelled by their activity against HIV.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: AIDS
    batch_size: 64
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
trainer:
  max_epochs: 20
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
