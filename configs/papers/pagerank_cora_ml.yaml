# π-PPNP on Cora-ML with the exact certificate (Bojchevski and Günnemann, 2019).
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: Cora-ML
    split: per_class
    largest_component: true
model:
  arch: ppnp
  hidden_channels: 64
  damping: 0.85
  lr: 0.01
  weight_decay: 0.005
pagerank:
  threat: remove
  strength: 10
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 100
