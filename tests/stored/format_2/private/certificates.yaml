edge_hash:
  class_path: lightning_graphtrust.callbacks.HashCertificate
  files: {}
  init_args:
    baseline: true
    logits_fn: null
    num_subgraphs: 3
    plain: false
    seed: 0
    task: null
    train_hashed: true
