"""One rank of a job that sums over gloo. In step 3, rank 1 does as told: `spin` or `sleep`."""

import os
import sys
import time

import torch
import torch.distributed as distributed

rank = int(os.environ["RANK"])
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
weights = torch.ones(1000, device="cuda")
for step in range(1, 5):
    is_stuck = (rank, step) == (1, 3)
    if is_stuck:
        print("stuck", flush=True)
    if is_stuck and sys.argv[1] == "sleep":
        time.sleep(30)
    torch.cuda._sleep(40_000_000_000 if is_stuck else 1000)
    distributed.all_reduce((weights * 2).sum().cpu())
