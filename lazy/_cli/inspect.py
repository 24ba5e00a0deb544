"""`lazy inspect`: shows what an archive takes, gives and holds."""

from __future__ import annotations

import argparse
from typing import Any

import lazy
from lazy._cli.failures import briefly


def register(commands: Any) -> None:
    parser = commands.add_parser("inspect", help="show an archive's signature, weights and op counts")
    parser.add_argument("archive", help="a file from lazy.export.save or `lazy convert`")
    parser.set_defaults(command=briefly("inspect", _inspect))


def _inspect(options: argparse.Namespace) -> None:
    program = lazy.export.load(options.archive)
    weights, ops = program.state_dict, program._edited(False, None).count_ops()
    count, size = sum(x.numel() for x in weights.values()), sum(x.nbytes for x in weights.values())
    print(program)
    print(f"weights: {len(weights)} tensors, {count:,} values, {size:,} bytes")
    for name, tensor in weights.items():
        print(f"  {name}: {tensor._meta.type}")
    print(f"StableHLO ops: {ops.total():,}")
    for name, times in ops.most_common():
        print(f"  {name}: {times:,}")
