"""Compares a program in the fuzzer's language under PyTorch and under lazy, strides and aliasing included."""

from benchmarks.fuzz.verdict import check
from tests.compare import DEVICE


def compare_program(program, mode):
    """Statements are separated by semicolons."""
    check(program.replace("; ", "\n"), mode, DEVICE)
