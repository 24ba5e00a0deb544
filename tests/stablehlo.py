"""Runs StableHLO text with XLA alone, as another program would."""

import jax
import numpy as np
from jaxlib.xla_client import DeviceList


def run_stablehlo(text, *arrays):
    device = jax.devices("cpu")[0]
    executable = device.client.compile_and_load(text, DeviceList((device,)))
    with jax.enable_x64(True):
        return [np.asarray(result) for result in executable.execute([jax.device_put(x, device) for x in arrays])]
