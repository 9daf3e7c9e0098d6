"""What DP-Adam needs of a Trainer: its checks, its loader, its optimizer and its steps."""
