# GUIDE's own combination. Forgetting is exact given the stored partition; `graphtrust repartition` renews it.
unlearning:
  num_shards: 20
  partition: gpfb_sr
  repair: mixup
  aggregate: similarity
