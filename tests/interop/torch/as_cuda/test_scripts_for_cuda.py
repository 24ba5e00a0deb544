"""What scripts do with their GPU. These run under `lazy run --torch -m pytest`."""

import io
import pickle
import threading

import pytest
import torch
from torch import nn

import lazy
from tests.compare import counting

pytestmark = pytest.mark.tiers("interpreter")


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2).cuda(),
        lambda: torch.ones(2).to(0),
        lambda: torch.ones(2).to(pickle.loads(pickle.dumps(torch.device(0)))),
        lambda: torch.ones(2, pin_memory=True).to(device="cuda:0", non_blocking=True),
        lambda: torch.ones(2, device=torch.accelerator.current_accelerator()),
        lambda: torch.tensor([1.0, 1], device=torch.cuda.current_device()),
        lambda: torch.ones_like(torch.zeros(2), device="cuda"),
        lambda: torch.zeros(1).new_ones(2, device="cuda"),
        lambda: torch.ones(2, dtype=torch.int64).type_as(torch.zeros(1).cuda()),
        lambda: torch.ones(2).type(torch.cuda.FloatTensor),
        lambda: torch.cuda.FloatTensor([1, 1]),
        lambda: nn.LayerNorm(2).cuda().weight,
        lambda: nn.DataParallel(nn.ReLU())(torch.ones(2)),
    ],
)
def test_each_way_to_the_gpu_leads_to_the_device(make):
    x = make()
    assert x.is_cuda and x.device == torch.device("cuda:0") == lazy.torch_device()
    assert isinstance(x, torch.cuda.FloatTensor) and "mul" in lazy.graph(x * 2) and x.tolist() == [1, 1]


def test_the_default_device_and_other_threads():
    found = []
    with torch.device("cuda"):
        found.append(nn.Linear(1, 1).weight)
    thread = threading.Thread(target=lambda: found.append(torch.ones(1, device="cuda")))
    thread.start(), thread.join()
    assert [x.is_cuda for x in (*found, torch.ones(1))] == [True, True, False]


def test_there_is_one_gpu_and_it_answers():
    assert torch.cuda.is_available() and torch.cuda.is_bf16_supported() and torch.accelerator.device_count() == 1
    assert torch.cuda.get_device_capability() >= (8, 0) and torch.cuda.mem_get_info()[1] > 0
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()), counting() as work:
        start.record()
        x = torch.rand(2, device="cuda")
        end.record()
    assert start.elapsed_time(end) > 0 and work.interpretations and x.max() < 1
    with pytest.raises(RuntimeError, match="no device cuda:1"):
        x.to("cuda:1")


def test_random_state_and_autocast():
    torch.cuda.manual_seed_all(1)
    with torch.random.fork_rng():
        first = torch.rand(2, device="cuda")
    assert torch.rand(2, device="cuda").equal(first)
    assert torch.randperm(3, generator=torch.Generator("cuda"), device="cuda").sum() == 3
    with torch.autocast("cuda"):
        assert (first[None] @ first[:, None]).dtype is torch.float16


def test_a_file_says_cuda_and_loads_there():
    torch.save(torch.ones(2).cuda(), stream := io.BytesIO())
    places = []
    torch.load(io.BytesIO(stream.getvalue()), map_location=lambda storage, place: places.append(place) or storage)
    assert places == ["cuda:0"] and torch.load(io.BytesIO(stream.getvalue())).is_cuda


def test_a_loader_pins_and_has_workers():
    batches = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2, pin_memory=True, num_workers=1)
    assert [x.cuda(non_blocking=True).sum().item() for x in batches] == [1, 5]


def test_torchscript_still_knows_the_factories():
    @torch.jit.script
    def plus_ones(x):
        return x + torch.ones(x.shape, device=x.device) * torch.ones((), device=torch.device("cpu"))

    assert plus_ones(torch.ones(2)).tolist() == plus_ones(torch.ones(2).cuda()).tolist() == [2, 2]


def test_the_profiler_runs_and_says_what_it_misses(capfd):
    activities = torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA
    with pytest.warns(UserWarning, match="only the host"), torch.profiler.profile(activities=activities):
        torch.ones(2).cuda().sum().item()
    assert "Failed" not in capfd.readouterr().err
