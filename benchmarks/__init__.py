"""Commands that measure lazy."""
