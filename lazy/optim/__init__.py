"""Optimizers, and schedules for their learning rates."""

from lazy.optim import lr_scheduler as lr_scheduler
from lazy.optim.adam import Adam as Adam
from lazy.optim.adam import AdamW as AdamW
from lazy.optim.optimizer import Optimizer as Optimizer
from lazy.optim.sgd import SGD as SGD
