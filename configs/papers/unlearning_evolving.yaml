# GUIDE's protocol for evolving graphs, on Twitch-ENGB by account age: train on past snapshots, and test on later ones.
# Add -c callbacks/guide.yaml or -c callbacks/unlearning.yaml for 20 shards.
data:
  class_path: lightning_graphtrust.data.EvolvingDataModule
  init_args:
    name: Twitch-ENGB
model:
  arch: sage
  hidden_channels: 64
  dropout: 0.5
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 30
