# Node-level differential privacy. With shards, also set --privacy.max_epsilon.
privacy:
  epsilon: 8.0
  delta: 1.0e-5
