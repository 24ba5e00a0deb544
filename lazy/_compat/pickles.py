"""Where the classes and functions that an earlier release's pickles name are now."""

from lowering import Renamed

Renamed(
    {
        "lazy._bridge": "lazy._interop.jax",
        "lazy._cache_dir": "lazy._config",
        "lazy._compile": "lazy._tracing.compile",
        "lazy._control": "lazy._tracing.control",
        "lazy._core.elementwise": "lazy._ops.define.elementwise",
        "lazy._core.precision": "lazy._ops.define.precision",
        "lazy._inspection": "lazy._debug.inspection",
        "lazy._limits": "lazy._compat.limits",
        "lazy._padding": "lazy._config",
        "lazy._printing": "lazy._debug.printing",
        "lazy._settings": "lazy._config",
        "lazy._tensor_types": "lazy._compat.tensor_types",
        "lazy._torch": "lazy._interop.torch",
        "lazy.nn._functional.padding": "lazy._ops.padding",
    }
).install()
