"""Turns PyTorch's ModuleInfo samples into cases."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.testing._internal.common_modules import module_db

from benchmarks.coverage.judge import Case
from benchmarks.coverage.library import Library
from benchmarks.coverage.sampling import describe, seed_generators, subset

_INFOS = {f"nn.{info.module_cls.__name__}": info for info in module_db if "Lazy" not in info.module_cls.__name__}
LISTED = sorted(_INFOS)


def cases(name: str, limit: int | None, seed: int) -> Iterator[Case]:
    """The cases of one module: in training, and in evaluation too if PyTorch says that it differs."""
    info = _INFOS[name]
    for training in (True, False) if info.train_and_eval_differ else (True,):
        seed_generators(seed)
        samples = info.module_inputs_func(
            info, device="cpu", dtype=torch.float32, requires_grad=True, training=training
        )
        for sample in subset(list(samples), limit, seed):
            built, called = sample.constructor_input, sample.forward_input
            if "_random_samples" in built.kwargs:
                built.kwargs["_random_samples"] = built.kwargs["_random_samples"].float()  # They are made in float64.
            mode = "" if training else ".eval()"
            label = f"{name}({describe(built.args, built.kwargs)}){mode}({describe(called.args, called.kwargs)})"
            run = partial(_run, name, sample, _state(info.module_cls(*built.args, **built.kwargs)), training)
            yield Case(label, run, without_dropout=partial(run, dropout=False))


def _state(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The module's state with noise on the parameters, since weights of 1 and biases of 0 would hide mistakes."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module.state_dict()


def _run(name: str, sample: Any, state: dict[str, Any], training: bool, library: Library, dropout: bool = True) -> Any:
    # PyTorch draws initial values here, which must not make the case count as random.
    with torch.random.fork_rng(devices=[]):
        args, kwargs = library.convert((sample.constructor_input.args, sample.constructor_input.kwargs))
        module = library.find(name)(*args, **kwargs)
    module = (module.double() if library.wide else module).to(library.device).train(training)
    module.load_state_dict(library.convert(state))
    if not dropout:
        _remove_dropout(module, library)
    args, kwargs = library.convert((sample.forward_input.args, sample.forward_input.kwargs))
    result = module(*args, **kwargs)
    gradients = library.gradients(result, {"argument": args, **kwargs, **dict(module.named_parameters())})
    return {"result": result, "state": dict(module.state_dict()), **gradients}


def _remove_dropout(module: Any, library: Library) -> None:
    for part in module.modules():
        if isinstance(part, library.root.nn.Dropout):
            part.p = 0.0
        elif isinstance(getattr(part, "dropout", None), float):
            part.dropout = 0.0
