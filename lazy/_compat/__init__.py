"""PyTorch's lesser names, and the errors for those that are missing."""
