"""The layers and losses, with a file for each family."""

from lazy.nn.modules.container import *
from lazy.nn.modules.module import Module as Module
