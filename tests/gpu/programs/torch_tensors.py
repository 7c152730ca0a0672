"""Uses PyTorch's allocator as its argument says, and prints what PyTorch says of it."""

import ctypes
import json
import os
import sys

import torch

MIB = 1 << 20


def line():
    return sys._getframe(1).f_lineno


def say(**facts):
    print(json.dumps(facts), flush=True)


def empty(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def train(steps, after_step=lambda: None, **options):
    layers = [torch.nn.Linear(256, 256), torch.nn.LayerNorm(256), torch.nn.LSTM(256, 64)]
    model = torch.nn.Sequential(*layers).cuda()
    optimiser = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(steps):
        model(torch.randn(8, 4, 256, device="cuda"))[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        after_step()


def leak():
    """Ends at once, so that the trace ends with the tensors that PyTorch counts."""
    kept, lines = [], []

    def keep():
        kept.append(torch.ones(6 * MIB, device="cuda")), lines.append(line())

    train(int(sys.argv[2]), keep)
    empty(200 * MIB)
    torch.cuda.empty_cache()
    say(
        line=lines[0],
        leaked_bytes=sum(tensor.nbytes for tensor in kept),
        live_bytes=torch.cuda.memory_allocated(),
        peak_bytes=torch.cuda.max_memory_allocated(),
        reserved_bytes=torch.cuda.memory_reserved(),
        peak_reserved_bytes=torch.cuda.max_memory_reserved(),
    )
    os._exit(0)


def exhaust():
    """Leaks up to a limit of its own, or asks the driver for more than any GPU has."""
    if sys.argv[2] == "limit":
        torch.cuda.set_per_process_memory_fraction(512 * MIB / torch.cuda.mem_get_info()[1])
    kept, place = [torch.empty(40 * MIB, device="cuda") for _ in range(2)], line()
    say(line=place, live_bytes=torch.cuda.memory_allocated())
    kept.append(empty(1024 * MIB if sys.argv[2] == "limit" else 1 << 40))


class View:
    def __init__(self, address, count):
        self.__cuda_array_interface__ = {
            "shape": (count,),
            "typestr": "<f4",
            "data": (address, False),
            "version": 3,
        }


def stale():
    """Uses a tensor's address after its end, in a kernel and a copy, and copies past another."""
    cuda, word = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64
    kept, out = torch.ones(1024, device="cuda"), torch.empty(1024, device="cuda")
    gone, place = torch.ones(1024, device="cuda"), line()
    address = gone.data_ptr()
    view = torch.as_tensor(View(address, 1024), device="cuda")
    del gone
    torch.add(kept, view, out=out)
    host = ctypes.create_string_buffer(8192)
    assert cuda.cuMemcpyDtoH_v2(host, word(address), word(4096)) == 0
    assert cuda.cuMemcpyDtoH_v2(host, word(kept.data_ptr()), word(4100)) == 0
    say(line=place)


def legal():
    """What looks like a use of freed memory, and is none."""
    train(2, foreach=True), train(2, fused=True)
    side, x = torch.cuda.Stream(), torch.randn(300, 300, device="cuda")
    for _ in range(3):
        passing = x * 2
        side.wait_stream(torch.cuda.current_stream())
        passing.record_stream(side)
        with torch.cuda.stream(side):
            passing @ passing
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        total = ((x @ x) + 1).relu().sum()
    for _ in range(2):
        graph.replay(), total.item()
    compiled = torch.compile(torch.nn.Linear(300, 64).cuda(), backend="cudagraphs")
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        with torch.no_grad():
            (compiled(x + 1) * 2).cpu()
    rows = torch.randint(0, 300, (5000,), device="cuda")
    rows.unique(), rows.bincount(), x.nonzero(), x[x > 0], x.flatten().sort(), x.median()
    x.inverse(), x.to_sparse() @ x, x.index_put((rows,), x[rows], accumulate=True), x.t().cpu()
    torch.nn.Embedding(300, 8).cuda()(rows).sum().backward()
    torch.cuda.empty_cache()
    graph.replay()
    say(total=total.item())


def large():
    """Reserves over 5 GiB, nearly all NaNs, and then has a kernel touch 16 MiB among them."""
    empty(5200 * MIB)
    weights = [torch.full((64 * MIB,), torch.nan, device="cuda") for _ in range(10)]
    source, result = torch.randn(2 * MIB, device="cuda"), torch.empty(2 * MIB, device="cuda")
    weights += [torch.full((64 * MIB,), torch.nan, device="cuda") for _ in range(9)]
    torch.sigmoid(source, out=result)
    say(reserved_bytes=torch.cuda.memory_reserved(), address=result.data_ptr())


globals()[sys.argv[1]]()
