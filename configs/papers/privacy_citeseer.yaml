# Igamberdiev and Habernal's GCN on CiteSeer, with every node outside validation and test as a training node.
# The paper splits the graph in ten: add --privacy.num_splits 10. -c configs/papers/privacy_linear.yaml does better.
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: CiteSeer
    split: full
model:
  arch: gcn
  hidden_channels: 32
  dropout: 0.0
  lr: 0.03
  weight_decay: 0.0
privacy:
  epsilon: 2.0
  delta: 1.0e-5
  clip_norm: 1.0
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 100
