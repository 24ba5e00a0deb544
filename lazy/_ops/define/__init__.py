"""The means to define an operator."""
