"""Other libraries' models, functions and arrays."""
