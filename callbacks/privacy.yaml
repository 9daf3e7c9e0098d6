# Node-level differential privacy. With shards, also set --privacy.max_epsilon.
# A model tuned without privacy does badly under it: see configs/cora_private.yaml.
privacy:
  epsilon: 8.0
  delta: 1.0e-5
