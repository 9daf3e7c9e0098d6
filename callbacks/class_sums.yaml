# Node-level differential privacy from one noisy sum. With callbacks/unlearning.yaml, deletions leave ε as it is.
privacy:
  epsilon: 4.0
  delta: 1.0e-5
model:
  arch: class_sums
