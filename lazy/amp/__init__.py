"""Mixed precision."""

from lazy.amp.autocast_mode import autocast as autocast
from lazy.amp.grad_scaler import GradScaler as GradScaler
