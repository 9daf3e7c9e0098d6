# A two-layer GCN on the NBA players.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: NBA
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
