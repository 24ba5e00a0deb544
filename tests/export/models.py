"""Small models, each built in lazy and in PyTorch with the same weights."""

import torch

import lazy
from benchmarks.programs import make_gpt
from tests.compare import DEVICE


def gpt(T):
    return make_gpt(T, layers=1, width=16, heads=2, vocab=11, context=8)


def convolutional(T):
    nn = T.nn
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    return nn.Sequential(*layers)


def pair(make):
    theirs, ours = make(torch), make(lazy)
    ours.load_state_dict({name: lazy.tensor(x.numpy()) for name, x in theirs.state_dict().items()})
    return ours.to(DEVICE), theirs


def wrapped(function):
    """A module whose `forward` is a function, with that function's parameters."""
    module = lazy.nn.Module()
    module.forward = function
    return module


def on_device(array):
    return lazy.tensor(array, device=DEVICE)
