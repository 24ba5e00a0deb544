"""Whether memory stays flat and time stays linear over long runs."""
