# An overlay for privacy_cora.yaml and privacy_citeseer.yaml: the linear model. At ε = 8, add --model.lr 0.1.
model:
  arch: linear
  lr: 0.3
privacy:
  clip_norm: 0.1
