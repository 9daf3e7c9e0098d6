"""Learning from a module's own steps where its scores are, what its labels mean and which nodes it trains on."""
