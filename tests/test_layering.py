"""`lazy` knows PyTorch's rules, `lowering` knows XLA, and neither needs PyTorch."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imported(node, in_functions):
    """The top-level packages that the code under a syntax node imports."""
    if isinstance(node, ast.Import):
        return {alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.ImportFrom):
        return {(node.module or "").partition(".")[0]}
    is_deferred = isinstance(node, ast.FunctionDef) or (
        isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    )
    if is_deferred and not in_functions:
        return set()
    return set().union(*(imported(child, in_functions) for child in ast.iter_child_nodes(node)))


@pytest.mark.parametrize(("package", "never"), [("lazy", {"jax", "jaxlib"}), ("lowering", {"lazy", "torch", "onnx"})])
def test_a_layer_imports_only_what_it_may(package, never):
    for path in (ROOT / package).rglob("*.py"):
        tree = ast.parse(path.read_bytes())
        assert not imported(tree, in_functions=True) & never, path
        # An importer's private modules are loaded only when it is called, which the next test checks.
        own = {path.parent.name.lstrip("_")} if path.name != "__init__.py" else set()
        assert not imported(tree, in_functions=False) & ({"torch", "onnx"} - own), path


def test_a_program_runs_without_loading_pytorch():
    script = "import sys, lazy; print(lazy.ones(2).sum().item(), {'torch', 'onnx'} & set(sys.modules))"
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert result.stdout == "2.0 set()\n"


def test_importing_starts_no_back_end():
    # JAX refuses this setting once a back end has started.
    script = "import jax, lazy; jax.config.update('jax_num_cpu_devices', 3); print(jax.device_count('cpu'))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "3\n"
