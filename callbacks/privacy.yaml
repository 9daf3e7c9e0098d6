# Node-level differential privacy. With shards, also set --privacy.max_epsilon.
# Model settings that were tuned without privacy do badly under it. Leave them unset, or see configs/cora_private.yaml.
privacy:
  epsilon: 8.0
  delta: 1.0e-5
