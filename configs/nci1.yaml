# A three-layer GIN on NCI1: 4,110 molecules, labelled by their activity against lung cancer cells.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: NCI1
    batch_size: 128
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: gin
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 5
  log_every_n_steps: 5
