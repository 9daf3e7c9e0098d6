# A three-layer GIN on MUTAG: 188 molecules, labelled by their effect on a bacterium.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: MUTAG
    batch_size: 32
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
