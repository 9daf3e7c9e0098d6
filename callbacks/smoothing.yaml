# A certificate against edge deletions. Each pair is (probability of adding, probability of deleting).
smoothing:
  edge_noise: [0.0, 0.4]
  feature_noise: [0.0, 0.0]
  samples: 10000
  alpha: 0.01
