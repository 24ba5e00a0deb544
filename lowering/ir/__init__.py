"""Types, ops, graphs and programs: what every other folder speaks of."""
