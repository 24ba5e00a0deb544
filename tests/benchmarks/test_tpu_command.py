"""The command that loads libtpu does so with no network, or not at all. Stand-ins take the place of both programs."""

import os
import socket

import pytest

from benchmarks.tpu import isolation
from benchmarks.tpu.__main__ import main


@pytest.fixture
def unshare(tmp_path, monkeypatch):
    """Writes the only `unshare` that can be found."""

    def write(script):
        (tmp_path / "unshare").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "unshare").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return write


def test_the_worker_starts_in_a_namespace_with_the_variables_set(unshare, capfd, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    unshare('echo "$TPU_SKIP_MDS_QUERY $JAX_PLATFORMS $1 $3 $4"')
    assert main([]) == 0
    assert capfd.readouterr().out == "1 cpu -n -m benchmarks.tpu.worker\n"


def test_nothing_starts_without_a_namespace(unshare, tmp_path):
    with pytest.raises(SystemExit, match="`unshare` is not installed"):
        main([])
    unshare(f'echo "unshare $*" >> {tmp_path}/calls; echo Operation not permitted >&2; exit 1')
    with pytest.raises(SystemExit, match="`unshare -n` failed: Operation not permitted"):
        main([])
    assert (tmp_path / "calls").read_text() == "unshare -n true\n"


@pytest.mark.parametrize(
    ("interfaces", "changed", "cause"),
    [(["lo", "eth0"], {}, "interface eth0"), (["lo"], {"TPU_SKIP_MDS_QUERY": "0"}, "TPU_SKIP_MDS_QUERY")],
)
def test_the_worker_refuses_to_be_started_in_another_way(monkeypatch, interfaces, changed, cause):
    monkeypatch.setattr(socket, "if_nameindex", lambda: list(enumerate(interfaces)))
    monkeypatch.setattr(os, "environ", os.environ | isolation.VARIABLES | changed)
    with pytest.raises(SystemExit, match=cause):
        isolation.require_isolation()
