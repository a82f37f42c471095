"""Training jobs for one CUDA GPU, each with one known cause. None knows of Ridgeline.

python benchmarks/gpu/planted_jobs.py NAME
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

STEPS = 80


class Examples(Dataset):
    def __init__(self, delay_s):
        self.delay_s = delay_s

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(self.delay_s)
        return torch.tensor(index)


def layers(width=4096, depth=12, dtype=torch.bfloat16):
    with torch.device("cuda"):
        stack = [layer for _ in range(depth) for layer in (nn.Linear(width, width, dtype=dtype), nn.GELU())]
    return nn.Sequential(*stack)


def train(model, rows=16384, *, delay_s=0.0, workers=0, prepare=None, after=None):
    first = next(model.parameters())
    inputs = torch.randn(rows, first.shape[-1], device="cuda", dtype=first.dtype)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    for step in DataLoader(Examples(delay_s), batch_size=None, num_workers=workers):
        loss = model(prepare(inputs) if prepare else inputs).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if after:
            after(int(step), loss)
    torch.cuda.synchronize()


def in_a_group(model, backend):
    dist.init_process_group(backend)
    return nn.parallel.DistributedDataParallel(model)


def tokenize(inputs, lasting_s=0.08):
    end_s = time.perf_counter() + lasting_s
    while time.perf_counter() < end_s:
        sorted(str(number) for number in range(200))
    return inputs


def healthy():
    train(layers())


def logging_its_loss():
    """The host waits for the GPU at each step, which costs the GPU nothing."""
    train(layers(), after=lambda _, loss: loss.item())


def hidden_loader():
    """The host spends half of each step in the loader, while the GPU still has work queued."""
    train(layers(), delay_s=0.015)


def hidden_host():
    train(layers(), prepare=lambda inputs: tokenize(inputs, 0.015))


def slow_loader():
    train(layers(), delay_s=0.08, workers=1)


def slow_host():
    train(layers(), prepare=tokenize)


def small_kernels():
    train(layers(width=128, depth=300), rows=32)


def element_wise():
    train(nn.Sequential(layers(width=256, depth=1), *(nn.Tanh() for _ in range(60))), rows=2**19)


def fp32():
    train(layers(dtype=torch.float32), rows=2048)


def pageable_copies():
    on_host = torch.ones(2**17, 4096, dtype=torch.bfloat16)
    train(layers(), prepare=lambda inputs: on_host.cuda()[: len(inputs)])


def compiled():
    train(torch.compile(layers()))


def graphed():
    model = layers()
    inputs = torch.randn(16384, 4096, device="cuda", dtype=torch.bfloat16)
    train(torch.cuda.make_graphed_callables(model, (inputs,)))


def nccl():
    train(in_a_group(layers(), "nccl"))
    dist.destroy_process_group()


def straggler():
    """Two ranks share the GPU, which NCCL refuses."""
    model = in_a_group(layers(width=512, depth=4), "gloo")
    train(model, rows=1024, prepare=tokenize if os.environ["RANK"] == "1" else None)
    dist.destroy_process_group()


def stuck_kernel():
    def spin(step, loss):
        if step == 40:
            torch.cuda._sleep(16 * 10**9)  # cycles
        loss.item()

    train(layers(), after=spin)


def leak():
    kept = []
    train(layers(), after=lambda *_: kept.append(torch.empty(2**31, dtype=torch.uint8, device="cuda")))


def fragmented():
    """Each large block is freed and then pinned by a small tensor."""
    kept = []

    def strand(*_):
        gib = int(0.8 * torch.cuda.mem_get_info()[0] / 2**30)
        blocks = [torch.empty(2**30, dtype=torch.uint8, device="cuda") for _ in range(gib)]
        del blocks
        for _ in range(gib):
            filler = torch.empty(2**30 - 2**25, dtype=torch.uint8, device="cuda")
            kept.append((filler, torch.empty(2**25, dtype=torch.uint8, device="cuda")))
        del filler
        kept[:] = [small for _, small in kept]
        torch.empty(gib * 2**29, dtype=torch.uint8, device="cuda")

    train(layers(width=512, depth=2), after=strand)


def bad_index():
    table = torch.zeros(50, device="cuda")
    train(layers(), after=lambda step, _: table[torch.tensor([step], device="cuda")].item())


if __name__ == "__main__":
    globals()[sys.argv[1]]()
