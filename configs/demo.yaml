# All three guarantees on a generated graph: `make demo` runs this.
data:
  class_path: lightning_graphtrust.data.SyntheticDataModule
model:
  arch: class_sums
privacy:
  epsilon: 4.0
unlearning:
  seed: 0
distilled:
  margin: 0.05
