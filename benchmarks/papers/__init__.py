"""The accuracy tables and plots in docs/results/."""
