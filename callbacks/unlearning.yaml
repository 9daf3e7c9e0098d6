# Exact unlearning: a request retrains one shard.
unlearning:
  num_shards: 20
  partition: hash
  repair: self_loop
  aggregate: prior
