# GraphSAGE on Elliptic: steps 1-30 train, 31-34 validate and 35-49 test. Judge it by macro-F1.
# The class weight is the published ratio of licit to illicit nodes. Privacy and shards need local_features: true.
# The settings are common defaults: they have not been tried on the real files.
data:
  class_path: lightning_graphtrust.data.EvolvingDataModule
  init_args:
    name: Elliptic
model:
  arch: sage
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
  class_weights: [1.0, 9.0]
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 10
