# Log to Weights & Biases. Run `wandb login` first, or set WANDB_MODE=offline. docs/wandb.md lists what is sent.
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: graphtrust
