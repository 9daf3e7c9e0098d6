smoothing:
  class_path: lightning_graphtrust.callbacks.SmoothingCertificate
  files: {}
  init_args:
    alpha: 0.01
    baseline: true
    batch_size: null
    categories: 2
    collective: false
    collective_attackers: null
    collective_budgets: null
    collective_exact: false
    collective_hops: null
    collective_kinds: null
    collective_local_budget: null
    collective_time_limit: 60.0
    edge_noise: null
    fast: true
    feature_noise:
    - 0.0
    - 0.0
    feature_sigma: null
    logits_fn: null
    multi_class: false
    plain: false
    pre_samples: 100
    radius: null
    samples: 40
    seed: null
    simultaneous: false
    task: null
    train_noise: true
    undirected: true
