"""`lazy.compile`: records a function once and replays it."""
