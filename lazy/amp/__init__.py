"""Mixed precision."""

from lazy.amp._custom import custom_bwd as custom_bwd
from lazy.amp._custom import custom_fwd as custom_fwd
from lazy.amp.autocast_mode import autocast as autocast
from lazy.amp.grad_scaler import GradScaler as GradScaler
