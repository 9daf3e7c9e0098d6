# A vote of shards that withstands inserted, deleted or altered training nodes. The largest radius is half the shards.
unlearning:
  num_shards: 20
poisoning:
  own_senders: true
