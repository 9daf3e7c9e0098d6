# A three-layer GIN on PROTEINS: 1,113 proteins, labelled as enzymes or not.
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
