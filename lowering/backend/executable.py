"""Compiles a program for a device, and knows how to call the result."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from operator import is_
from typing import Any

import jax
import numpy as np

from lowering.backend import check_log, compiler, errors, heap, profiling, progress, traces
from lowering.backend.channels_last import with_channels_last
from lowering.backend.emit import emit
from lowering.backend.offloading import Offloading
from lowering.backend.row_fusion import with_row_kernels
from lowering.backend.runnable import Runnable
from lowering.device import devices, meshes
from lowering.device.host_buffers import HostBuffer, on_host
from lowering.device.metrics import counters
from lowering.device.padded_buffers import PaddedBuffer, unpadded
from lowering.ir import dtypes, target
from lowering.ir.graph import INPUT, POSITION, SCALAR, Node
from lowering.ir.primitive import specs
from lowering.ir.program import Program
from lowering.ir.types import tensor_type
from lowering.passes.linear_losses import join_linear_losses
from lowering.passes.split_gradients import join_split_gradients
from lowering.passes.symbolic import forward_ops
from lowering.primitives.convolution import convolution
from lowering.primitives.kernels import rows, table

# Left on, XLA drops the rounding of a float32 -> bfloat16 -> float32 round trip.
_COMPILER_OPTIONS = {"xla_allow_excess_precision": False}
# Passing a NumPy array is cheaper than a transfer of its own, but has to be repeated at each call.
_LARGEST_PASSED_BYTES = 1 << 20
_SMALLEST_PROBED = 1 << 24
# From so many axes on, the library that XLA hands a large sum of products to crashes the process.
_CRASHING_RANK = 7
# A scatter then adds in a fixed order, and kernels are not chosen by timing them.
_DETERMINISTIC = {"xla_gpu_deterministic_ops": True}
# That library's convolutions take up to 4 times as long as Eigen's, and allocate as much as all the rest.
_WITHOUT_YNN_CONVOLUTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
}
_PLATFORM_OPTIONS: dict[str, dict[str, Any]] = {
    "cuda": {
        # Tuning XLA's own matrix kernels took 17 of the 19 s in which an MLP compiled, and they did not beat cuBLAS.
        "xla_gpu_enable_triton_gemm": False,
        # Merging large products of one input costs more in slices and concatenations than it saves.
        "xla_gpu_dot_merger_threshold_mb": 2,
    },
    "cpu": {
        # Without it, XLA copies each donated buffer that two kernels read, which is all of an optimizer's state.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        # That analysis misses what a loop reads once this pass has made it a call, and lets a write come first.
        "xla_disable_hlo_passes": "small-while-loop-hoisting",
    },
}


class Executable(Runnable):
    """A program as a JAX function of its inputs and of one vector of numbers for each dtype.

    Input `donors[i]` is donated to output i: JAX pairs them by order.
    `constants` holds the positions that are compiled in. The log of any checks is one more argument and output.
    """

    #: Whether an input that is on the device is passed as it is, with no call of `argument`.
    takes_any_buffer = True
    is_compiled = has_run = False
    #: The bytes that a run takes beyond its arguments.
    _needed: int | None = None
    #: The libraries with whose kernels it has failed to compile.
    _refused: tuple[str, ...] = ()

    def __init__(self, program: Program, donors: Sequence[int], constants: Mapping[int, int]) -> None:
        self.constants = constants
        super().__init__(program, donors)
        program = self.program
        self.donated = len(donors)
        self.offloading = Offloading.of(program, self.inputs, self.donated)
        self._smallest = min((op.types[0].size, index) for index, op in enumerate(self.result_ops))

        types = {leaf.origin: leaf.op.types[0] for leaf in program.leaves(INPUT)}
        self._packs: dict[dtypes.DType, list[int]] = {}
        for leaf in program.leaves(SCALAR) + program.leaves(POSITION):
            if leaf.origin not in constants:
                self._packs.setdefault(leaf.op.types[0].dtype, []).append(leaf.origin)
        if self.taints.guards and not self._packs:
            self._packs[dtypes.int64] = []
        # The flags that skip updates ride at the end of the first vector, which saves a transfer.
        lengths = [len(pack) + (0 if i else len(self.taints.guards)) for i, pack in enumerate(self._packs.values())]
        self._arguments = (
            *(types[origin] for origin in self.inputs),
            *(tensor_type((length,), dtype, self.device) for dtype, length in zip(self._packs, lengths)),
            *([check_log.type_of(len(self.checks), self.device)] if self.checks else ()),
        )
        #: What a trace calls it, if its ops have labels.
        self.name = profiling.enrol(self) if any(i.label is not None for i in program.instructions) else None
        self._compiled: Any = None
        #: The sharding of the vectors and of the log.
        self.replicated_sharding: Any = jax.sharding.make_single_device_sharding(devices.resolve(self.device))
        #: The log of the last run.
        self.log: Any = None
        #: For each vector, the numbers of the last call and their array, which is a buffer once they have come twice.
        self._sent: list[tuple[Any, Any]] = [(None, None)] * len(self._packs)

    def _rewritten(self, program: Program) -> Program:
        return join_split_gradients(join_linear_losses(super()._rewritten(program)), self.constants)

    def _main(self, *arguments: jax.Array) -> list[jax.Array]:
        leaves: dict[int, Any] = {**self.constants, **dict(zip(self.inputs, arguments))}
        vectors = arguments[len(self.inputs) :]
        for pack, vector in zip(self._packs.values(), vectors):
            leaves.update((origin, jax.lax.index_in_dim(vector, i, keepdims=False)) for i, origin in enumerate(pack))
        guards = self.taints.guards
        skip_update_flags = {index: vectors[0][slot] != 0 for slot, index in enumerate(guards, -len(guards))}
        outputs, codes = emit(self.program, leaves, self.taints, skip_update_flags)
        return [*outputs, check_log.appended(arguments[-1], codes)] if codes else outputs

    def _signature(self) -> tuple[list[Any], list[Any], list[int]]:
        """The sharding of each argument and of each result, and the arguments that are donated."""
        donated = [*range(self.donated), *([len(self._arguments) - 1] if self.checks else ())]
        return (
            [self.replicated_sharding] * len(self._arguments),
            [self.replicated_sharding] * (len(self.result_ops) + bool(self.checks)),
            donated,
        )

    def _batch(self) -> target.Batch | None:
        """How the batch is split, on a mesh of several devices."""
        return None

    def _description(self) -> object:
        """The key on disk, or None. Every attribute goes into it, so that a new one cannot be forgotten."""
        return None if self.name else {**vars(self), "replicated_sharding": None}

    def lower(self) -> Any:
        """The program as StableHLO, in JAX's wrapper."""

        def rewritten(*arguments: jax.Array) -> list[jax.Array]:
            if self._convolves_on_the_cpu():
                return with_channels_last(self._main, *arguments)
            has_kernels = any(
                kernel.module is rows for kernel in table.usable(target.platform(), target.compute_capability())
            )
            return with_row_kernels(self._main, *arguments) if has_kernels else self._main(*arguments)

        # A fresh function, so that JAX's tracing caches, which hold it weakly, let go at once.
        def program(*arguments: jax.Array) -> list[jax.Array]:
            return self.offloading.run(rewritten, *arguments) if self.offloading else rewritten(*arguments)

        program.__name__ = self.name or program.__name__
        inputs, outputs, donated = self._signature()
        if self.offloading:
            inputs = [on_host(x) if at in self.offloading.inputs else x for at, x in enumerate(inputs)]
            outputs = [on_host(x) if x and at in self.offloading.outputs else x for at, x in enumerate(outputs)]
        jitted = jax.jit(program, donate_argnums=donated, keep_unused=True, out_shardings=outputs)
        platform = devices.platform_of(self.device)
        batch = self._batch()
        with target.tracing(platform, batch is not None, (), devices.compute_capability(platform), batch):
            lowered = jitted.lower(*(specs((type,), sharding)[0] for type, sharding in zip(self._arguments, inputs)))
        traces.release_lowered()
        return lowered

    def compile(self) -> None:
        if not self.is_compiled:
            self._compile()
            self.is_compiled = True

    def _compile(self) -> None:
        options = _COMPILER_OPTIONS | _PLATFORM_OPTIONS.get(devices.platform_of(self.device), {})
        if self.device.startswith("cuda"):
            options |= _DETERMINISTIC if target.is_deterministic else {}
            # A compilation and the thread that launches kernels would share cuDNN's handle, which crashes.
            progress.wait(quietly=True)
        elif self.device == "cpu" and jax.__version_info__ < (0, 11) and self._highest_rank() >= _CRASHING_RANK:
            options |= {"xla_cpu_experimental_ynn_fusion_type": ""}
        elif self._convolves_on_the_cpu():
            options |= _WITHOUT_YNN_CONVOLUTIONS
        while True:
            libraries = dict.fromkeys(self._refused, False)
            try:
                with target.claiming(libraries):
                    self._compiled = compiler.compiled(
                        self.lower, self.device, options, self._description(), self.replicated_sharding
                    )
                return
            except Exception as error:
                used = [library for library, is_used in libraries.items() if is_used]
                if used and not errors.is_out_of_memory(error):
                    self._go_without(used, error)
                elif isinstance(error, jax.errors.JaxRuntimeError):
                    raise errors.explained(error, self.device, self, "was compiled") from error
                else:
                    raise

    def _go_without(self, used: list[str], error: Exception) -> None:
        """cuDNN may find no plan for a shape, and Mosaic GPU changes with each JAX."""
        is_cudnn = "cudnn" in str(error).lower() or "execution plan" in str(error)
        library = max(used, key=lambda library: (library == table.CUDNN) == is_cudnn)
        self._refused += (library,)
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
        warnings.warn(f"a program runs without the kernels of {library}, and is slower: {cause}", RuntimeWarning, 2)

    def _convolves_on_the_cpu(self) -> bool:
        ops = forward_ops(instruction.op for instruction in self.program.instructions)
        return self.device == "cpu" and any(op.params.get("symbolic", op).primitive is convolution for op in ops)

    def _highest_rank(self) -> int:
        return max(type.rank for instruction in self.program.instructions for type in instruction.op.types)

    def check_room(self) -> None:
        """To be called before each run. A GPU's free memory is asked for only once, since that is slow."""
        if self._needed is None:
            sizes = self._compiled.memory_analysis()
            if self.device == "cpu" and sizes and sizes.temp_size_in_bytes >= heap.MAPPED_BYTES:
                heap.keep_freed_blocks()
                heap.trim()
            self._needed = sizes and sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        if self._needed and (self._needed > _SMALLEST_PROBED if self.device == "cpu" else not self.has_run):
            errors.check_room(self, self._needed, partial(progress.wait, quietly=True))

    def optimized_text(self) -> str:
        """The program as XLA runs it."""
        return str(self._compiled.as_text())

    @cached_property
    def _host_shardings(self) -> dict[int, Any]:
        shardings = self._signature()[0]
        return {index: on_host(shardings[index]) for index in self.offloading.inputs} if self.offloading else {}

    def placed(self, index: int, node: Node) -> Any:
        """`argument`, in the memory from which the program takes it."""
        sharding = self._host_shardings.get(index)
        value = node.value
        if sharding is None or type(value) is PaddedBuffer or value.shape != self._arguments[index].shape:
            value = self.argument(index, node)
            if type(value) is HostBuffer:
                return value.copied() if sharding is None else value.buffer
            return value if sharding is None else devices.put(value, sharding)
        if type(value) is not HostBuffer or value.buffer.sharding != sharding:
            value = HostBuffer(value.copied(sharding) if type(value) is HostBuffer else devices.put(value, sharding))
            node.value = value
            if isinstance(sharding, meshes.NamedSharding):
                node.op = meshes.leaf(node.op, sharding.with_memory_kind("device"))
        return value.buffer

    def argument(self, index: int, node: Node) -> Any:
        """What to pass for an evaluated input. A host array moves to the device if it is donated, large or reused."""
        value = unpadded(node)
        if type(value) is np.ndarray:
            if node.reused or index < self.donated or value.nbytes > _LARGEST_PASSED_BYTES:
                if node.op.device != "cpu" and value.nbytes <= devices.SMALL_BYTES and index >= self.donated:
                    node.host = value
                value = node.value = devices.put(value, node.op.device)
            node.reused = True
        return value

    def vectors(self, nodes: Sequence[Node], skip_update_flags: list[bool]) -> list[Any]:
        """The numbers of one call, packed. A vector that stays the same stays on the device."""
        packed = []
        for slot, (dtype, pack) in enumerate(self._packs.items()):
            values, skip_update_flags = [nodes[origin].value for origin in pack] + skip_update_flags, []
            earlier, vector = self._sent[slot]
            # 0.0 equals -0.0, which can give another result.
            if values != earlier or not (all(map(is_, values, earlier)) or repr(values) == repr(earlier)):
                # A number beyond float32's range becomes infinite, as in PyTorch.
                with np.errstate(over="ignore"):
                    vector = np.array(values, dtype.numpy)
            elif type(vector) is np.ndarray:
                vector = devices.put(vector, self.replicated_sharding)
            self._sent[slot] = values, vector
            packed.append(vector)
        return packed

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        start = time.perf_counter()
        log = self.log
        if self.checks and (log is None or log.used == check_log.ROWS or log.buffer.is_deleted()):
            log = self.log = check_log.Log(len(self.checks), self.replicated_sharding)
        try:
            with jax.enable_x64(True):
                results: list[Any] = self._compiled(*arguments, log.buffer) if log else self._compiled(*arguments)
            if not self.has_run and self.device.startswith("cuda"):
                # The first run sets up cuDNN's graphs, beside which JAX must not compile either.
                results[0].block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            raise errors.explained(error, self.device, self) from error
        self.has_run = True
        progress.note(self, results[self._smallest[1]], self._smallest[0])
        if log:
            log.buffer = results.pop()
            log.used += 1
        for index in self.offloading.outputs if self.offloading else ():
            results[index] = HostBuffer(results[index])
        counters.executions += 1
        counters.execution_seconds += time.perf_counter() - start
        return results
