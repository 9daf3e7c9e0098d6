# A certificate for real-valued features. The radius is an L2 norm in their units, up to about three times sigma.
smoothing:
  feature_sigma: 0.25
  samples: 10000
  alpha: 0.01
