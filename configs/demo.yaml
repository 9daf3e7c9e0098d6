# All three guarantees on a generated graph: `make demo` runs this.
data:
  class_path: lightning_graphtrust.data.SyntheticDataModule
model:
  arch: linear
  lr: 0.3
  weight_decay: 0.0
privacy:
  epsilon: 4.0
  max_epsilon: 8.0
  clip_norm: 0.1
smoothing:
  samples: 1000
unlearning:
  num_shards: 3
trainer:
  max_epochs: 50
