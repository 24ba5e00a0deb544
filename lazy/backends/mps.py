"""Apple's GPUs, which XLA does not drive."""


def is_available() -> bool:
    """False."""
    return False


is_built = is_available
