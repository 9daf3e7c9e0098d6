# GUIDE's inductive protocol on Tolokers, whose edges join unlike workers. Judge it by AUROC.
# Add -c callbacks/guide.yaml or -c callbacks/unlearning.yaml for 20 shards.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Tolokers
    split: random
    inductive: true
    val_fraction: 0.0
model:
  arch: sage
  hidden_channels: 64
  dropout: 0.5
  lr: 0.01
  weight_decay: 0.0005
trainer:
  max_epochs: 50
