"""The layers and losses as functions."""
