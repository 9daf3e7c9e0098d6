distilled:
  class_path: lightning_graphtrust.callbacks.DistilledCertificate
  files: {}
  init_args:
    logits_fn: null
    margin: 0.05
    plain: false
    task: null
