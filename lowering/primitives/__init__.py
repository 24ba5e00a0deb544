"""The primitives, a file for each family. Each has its shape rule, lowering and gradient in one place."""
