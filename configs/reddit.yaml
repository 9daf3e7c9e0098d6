# GraphSAGE on sampled neighbourhoods of all of Reddit.
# The settings are common defaults: they have not been tried on the real files.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Reddit
    inductive: true
    num_neighbors: [25, 10]
model:
  arch: sage
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 10
