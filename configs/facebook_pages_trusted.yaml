# All three guarantees on Facebook pages. Forgetting a training node leaves ε as it is.
data:
  class_path: lightning_graphtrust.data.SocialDataModule
  init_args:
    name: Facebook-pages
model:
  arch: class_sums
  neighbours: alike
privacy:
  epsilon: 5.0
unlearning:
  seed: 0
distilled:
  margin: 0.05
