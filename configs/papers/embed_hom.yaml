# An MLP head on the densities of the four smallest trees in REDDIT-BINARY.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: REDDIT-BINARY
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: hom
    embedding:
      patterns: [P2, P3, P4, S4]
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 10
  log_every_n_steps: 5
