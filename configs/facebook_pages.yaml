# A two-layer GCN on Facebook pages.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Facebook-pages
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
