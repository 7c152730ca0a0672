"""Generates text, and then trains for 50 steps, of which step 30 is in a profiler's window.

With `fault`, a kernel of the last step reads outside its tensor.
"""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=500)).cuda()
prompt = torch.randint(500, (1, 8)).cuda()
print(model.eval().generate(prompt, max_new_tokens=8, do_sample=True, pad_token_id=0).tolist())
optimiser = torch.optim.AdamW(model.train().parameters())
for step in range(1, 51):
    if step == 30:
        torch.cuda.profiler.start()
    tokens = torch.randint(500, (2, 32)).pin_memory().cuda(non_blocking=True)
    loss = model(tokens, labels=tokens).loss
    if step == 50 and "fault" in sys.argv:
        storage = torch._C._construct_storage_from_data_pointer(1 << 20, tokens.device, 1024)
        torch.empty(0, device="cuda").set_(storage).cos_()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(loss.item())
    if step == 30:
        torch.cuda.profiler.stop()
