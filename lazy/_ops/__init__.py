"""The operators: one plain function for each, and a file for each family."""
