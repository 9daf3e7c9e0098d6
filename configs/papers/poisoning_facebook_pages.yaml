# The poisoning vote of 20 shards on Facebook pages, with 80% of the nodes for training.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Facebook-pages
    inductive: true
    val_fraction: 0.0
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
  enable_progress_bar: false
unlearning:
  num_shards: 20
poisoning:
  own_senders: true
