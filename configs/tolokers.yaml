# GraphSAGE on the first standard split of Tolokers. Judge it by AUROC: 78% of workers are not banned.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Tolokers
model:
  arch: sage
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 10
