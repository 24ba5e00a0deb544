"""The XLA side of lazy: graphs, primitives, passes, compilation and devices. Internal: no compatibility promise."""

from lowering.renamed import Renamed as Renamed

Renamed(
    {
        "lowering.dtypes": "lowering.ir.dtypes",
        "lowering.failures": "lowering.backend.errors",
        "lowering.metrics": "lowering.device.metrics",
        "lowering.primitives.exported": "lowering.interop.exported",
    }
).install()
