# A two-layer GCN on a tenth of Reddit, drawn by a hash of each id so that privacy and shards accept it.
# record_local: false draws exactly a tenth of each class.
# The settings are common defaults: they have not been tried on the real files.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Reddit-tenth
    record_local: true
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
