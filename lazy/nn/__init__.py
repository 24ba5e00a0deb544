"""Modules, layers and losses."""

from lazy.nn import attention as attention
from lazy.nn import functional as functional
from lazy.nn import init as init
from lazy.nn import parallel as parallel
from lazy.nn import utils as utils
from lazy.nn.modules import *
from lazy.nn.parallel import DataParallel as DataParallel
from lazy.nn.parameter import Buffer as Buffer
from lazy.nn.parameter import Parameter as Parameter
