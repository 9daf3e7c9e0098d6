# A linear head on A-DOGE of PROTEINS. The paper's SVM protocol is in benchmarks/papers/embed.py.
data:
  class_path: lightning_graphtrust.data.GraphCollectionDataModule
  init_args:
    name: PROTEINS
model:
  class_path: lightning_graphtrust.GraphClassifier
  init_args:
    arch: adoge
    num_layers: 1
    lr: 0.001
    weight_decay: 0.01
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 10
  log_every_n_steps: 5
