"""Captures many operators with no warm-up, so that their kernels first run inside a graph."""

import torch
from torch.nn import functional

torch.manual_seed(4)
tokens = torch.randint(500, (4, 64)).cuda()
table = torch.randn(500, 256).bfloat16().cuda()
weight = (torch.randn(768, 256) / 16).bfloat16().cuda()
bias = torch.randn(768).bfloat16().cuda()


def step():
    hidden = functional.layer_norm(functional.embedding(tokens, table), (256,))
    parts = functional.linear(hidden, weight, bias).view(4, 64, 3, 4, 64).permute(2, 0, 3, 1, 4)
    heads = functional.scaled_dot_product_attention(*parts, is_causal=True)
    hidden = hidden + functional.silu(heads.transpose(1, 2).reshape(4, 64, 256))
    logits = (functional.rms_norm(hidden, (256,)) @ table.T).float()
    best = logits.softmax(-1).topk(5).values.cumsum(-1).sort(-1).values
    chosen = torch.cat([logits.argmax(-1), tokens]).roll(1).clamp(3, 400)
    return best.tanh().mean() + torch.where(chosen > 9, chosen, 0).sum()


# cuBLAS and cuDNN cannot start during a capture. These shapes and types get other kernels.
stream = torch.cuda.Stream()
stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(stream):
    small = torch.randn(1, 2, 16, 64).half().cuda()
    functional.scaled_dot_product_attention(small, small, small)
    functional.linear(small[0, 0], small[0, 0], small[0, 0, :, 0].contiguous())
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph, stream=stream):
    result = step()
for _ in range(2):
    graph.replay()
    print(result.item().hex())
