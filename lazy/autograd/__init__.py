"""Automatic differentiation."""

from lazy.autograd._engine import backward as backward
from lazy.autograd._engine import grad as grad
from lazy.autograd.grad_mode import *
