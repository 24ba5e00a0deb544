"""The functions of `lazy.nn.functional`, with a file for each family."""
