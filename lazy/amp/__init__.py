"""Mixed precision."""

from lazy.amp.autocast_mode import autocast as autocast
