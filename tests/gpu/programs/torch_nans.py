"""Plants one NaN in each of many child processes, and prints what each should be put down to."""

import json
import os
import sys

import torch
import triton
import triton.language as tl
from torch import nn

PLANTS = []
INFINITY = float("inf")


def plant(kernel, element, **expected):
    """The function makes a NaN in a launch whose name matches, and returns a tensor that has it."""

    def register(body):
        PLANTS.append((body, {"kernel": kernel, "type": element, **expected}))
        return body

    return register


def positive(count, dtype=torch.float32, place=None, value=None):
    values = torch.rand(count) + 1
    if place is not None:
        values[place] = value
    return values.to(dtype).cuda()


@plant("log_kernel", "f32", count=1, offset=4 * 77)
def logarithm():
    return positive(1000, place=77, value=-1).log()


@plant("log_kernel", "f64", count=1, offset=8 * 5)
def logarithm_f64():
    return positive(99, torch.float64, 5, -1).log()


@plant("log_kernel", "f16", count=1, offset=2 * 1000)
def logarithm_f16():
    return positive(1001, torch.float16, 1000, -1).log()


@plant("log_kernel", "bf16", count=1, offset=2 * 5_000_001)
def logarithm_large_bf16():
    return positive(9_000_000, torch.bfloat16, 5_000_001, -1).log()


@plant("log_kernel", "f32", count=1, offset=4 * 300_000)
def in_place():
    return (positive(2_000_000, place=300_000, value=-1) * 2).log_()


@plant("sqrt", "f32", count=1, offset=4 * 10)
def on_another_stream():
    values, side = positive(500, place=10, value=-4), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        roots = values.sqrt()
    torch.cuda.current_stream().wait_stream(side)
    return roots


@plant("Div", "f32", count=1, offset=4 * 3)
def zero_by_zero():
    values = positive(64, place=3, value=0)
    return values / values.clone()


@plant("add", "f32", count=1, infinity="exp_kernel")
def infinity_minus_infinity():
    large = positive(64, place=9, value=200).exp()
    return large - large * 2


@plant("Mul", "f16", infinity="nvjet|gemm")
def overflow_in_cublas():
    matrix = torch.full((256, 256), 100, dtype=torch.float16).cuda()
    return (matrix @ matrix) * torch.zeros_like(matrix)


@plant("nvjet|gemm", "f16", count=256, infinity="nvjet|gemm")
def nan_in_cublas():
    left = torch.ones(256, 256, dtype=torch.float16)
    left[7] = 1000
    signs = torch.tensor([1.0, -1.0]).repeat(128, 256).view(256, 256).t().contiguous()
    return (left.cuda() @ torch.ones_like(left).cuda()) @ signs.half().cuda()


@plant("softmax", "f32", count=32, offset=4 * 32 * 5, infinity="masked_fill")
def fully_masked_softmax():
    mask = torch.ones(32, 32, dtype=torch.bool).triu(1)
    mask[5] = True
    return positive(32 * 32).view(32, 32).masked_fill(mask.cuda(), -INFINITY).softmax(1)


@plant("layer_norm", "f32", count=128)
def layer_norm_without_epsilon():
    return nn.functional.layer_norm(torch.ones(1, 128).cuda(), (128,), eps=0)


@plant("multi_tensor_apply", "f32", count=1, offset=4 * 2)
def pointers_in_a_struct():
    tensors = [positive(100 + size) for size in range(9)] + [positive(50, place=2, value=-1)]
    return torch._foreach_sqrt(tensors)[-1]


@plant("log_kernel", "f32", count=1, offset=4 * 8)
def after_stale_nans():
    stale = [torch.full((1024,), float("nan")).cuda() for _ in range(4)]
    del stale
    return (positive(1000, place=8, value=-1) + 0).log()


@triton.jit
def triton_logarithm(source, target, size: tl.constexpr):
    places = tl.arange(0, size)
    tl.store(target + places, tl.log(tl.load(source + places).to(tl.float32)).to(tl.bfloat16))


@plant("triton_logarithm", "bf16", count=1, offset=2 * 12, argument=2)
def in_triton():
    source = positive(256, torch.bfloat16, 12, -1)
    target = torch.empty_like(source)
    triton_logarithm[(1,)](source, target, 256)
    return target


@plant("Div", "f32", count=1, offset=4 * 4, has_frames=False)
def in_the_backward_pass():
    values = positive(64, place=4, value=0).requires_grad_()
    (values.sqrt() * torch.zeros(64).cuda()).sum().backward()
    return values.grad


@plant("log_kernel", "f32", count=1, offset=4 * 6, launch=4, node=2)
def in_a_graph():
    values, graph = positive(512), torch.cuda.CUDAGraph()
    ((values * 2).log() + 1).sum().item()
    with torch.cuda.graph(graph):
        result = (values * 2).log() + 1
    for step in range(5):
        values.copy_(positive(512, place=6, value=-1 if step >= 2 else 1))
        graph.replay()
    return result


@plant("log_kernel", "f32", launch=7)
def in_step_seven_behind_a_loss_scaler():
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64)).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    scaler = torch.amp.GradScaler(init_scale=2.0**30, backoff_factor=1 / 64)
    for step in range(1, 9):
        with torch.autocast("cuda", torch.float16):
            squares = model(torch.randn(32, 64).cuda()).float().square()
        loss = (squares + (-9 if step == 7 else 1)).log().mean()
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        loss.item()
    return loss


@plant("copy|Float8", "fp8", count=1, offset=33)
def overflow_in_fp8():
    return positive(128, place=33, value=1e6).to(torch.float8_e4m3fn).float()


def play(body, expected):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    total = (body() * 3).float().sum().item()
    print(json.dumps({"name": body.__name__, "pid": os.getpid(), "total": str(total), **expected}))


# Importing PyTorch takes most of the time, so the children share that.
for index, (body, expected) in enumerate(PLANTS):
    if index >= 4:
        os.wait()
    if os.fork() == 0:
        play(body, expected)
        sys.exit()
for _ in range(4):
    os.wait()
