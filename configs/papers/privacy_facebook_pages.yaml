# The private linear model on Facebook-pages, split 60/20/20, with the settings that were chosen on Cora.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Facebook-pages
model:
  arch: linear
  lr: 0.3
  weight_decay: 0.0
privacy:
  epsilon: 2.0
  delta: 1.0e-5
  clip_norm: 0.1
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 100
