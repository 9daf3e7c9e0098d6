# A two-layer GCN that tells Pokec's cat owners from its dog owners. It needs the extra "text".
# Encoding is slow, so the features are kept in the user's cache, until a deletion request removes them.
# Privacy and shards need record_local: true.
# The settings are common defaults: they have not been tried on the real files.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Pokec
    cache_features: true
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
