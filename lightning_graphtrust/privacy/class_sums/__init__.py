"""Node privacy from one noisy sum: each training node adds one term of norm 1 to the column of its class."""
