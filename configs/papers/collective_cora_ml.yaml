# A smoothed GCN on Cora-ML, certified collectively against feature deletions (Schuchardt et al., 2021).
data:
  class_path: lightning_graphtrust.data.CitationDataModule
  init_args:
    name: Cora-ML
    split: per_class
    largest_component: true
model:
  arch: gcn
  hidden_channels: 64
  lr: 0.01
  weight_decay: 0.001
smoothing:
  edge_noise: [0.0, 0.0]
  feature_noise: [0.002, 0.6]
  samples: 10000
  alpha: 0.01
  collective: true
  # Every budget that a node can reach by itself, so that the naive curve is exact, and then eight to each doubling.
  collective_budgets:
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 21, 23, 25, 27, 29, 32, 35, 38, 41, 45, 49,
     54, 59, 64, 70, 76, 83, 91, 99, 108, 117, 128, 140, 152, 166, 181, 197, 215, 235, 256, 279, 304, 332, 362, 395,
     431, 470, 512, 558, 609, 664, 724, 790, 861, 939, 1024]
trainer:
  max_epochs: 100
  check_val_every_n_epoch: 100
