"""Functions on the parameters and gradients of modules."""

from lazy.nn.utils.clip_grad import *
