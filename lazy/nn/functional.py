"""The layers and losses as functions."""

from lazy.nn._functional.one_hot import *
from lazy.nn._functional.padding import *
from lazy.nn._functional.softmax import *
