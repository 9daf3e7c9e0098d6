# All three guarantees on Facebook pages. max_epsilon leaves each shard room for one retraining.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Facebook-pages
model:
  arch: linear
  lr: 0.5
  weight_decay: 0.0
privacy:
  epsilon: 5.0
  max_epsilon: 8.0
  clip_norm: 0.1
unlearning:
  num_shards: 5
smoothing:
  edge_noise: [0.0, 0.4]
  samples: 1000
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 30
