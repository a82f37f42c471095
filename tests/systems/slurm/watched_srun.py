"""Runs `ridgeline watch -- srun` on two nodes of a real Slurm, in that Slurm's namespaces. Rank 1 is late."""

import os
import subprocess
import sys
from pathlib import Path

from systems.slurm import real_slurm

JOB = """
import os, time
import torch

def augment():
    time.sleep(0.3)

rank = int(os.environ["SLURM_PROCID"])
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(15):
    if rank == 1:
        augment()
    model(torch.ones(2, 8)).sum().backward()
    optimizer.step()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
os.write(1, f"done on {os.environ['SLURMD_NODENAME']}\\n".encode())
"""


def main(folder):
    os.chdir(folder)
    os.environ |= {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    real_slurm.configure(folder)
    real_slurm.boot(folder)
    Path("train.py").write_text(JOB)
    watch = [sys.executable, "-m", "ridgeline", "watch", "--out", "run", "--"]
    with Path("output.txt").open("w") as output:
        job = ["srun", "--nodes", "2", sys.executable, "train.py"]
        subprocess.run([*watch, *job], stdout=output, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True)


if __name__ == "__main__":
    main(sys.argv[1])
