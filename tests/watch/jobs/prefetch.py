"""A slow DataLoader behind a thread of the job's own, and a bug at the end."""

import queue
import threading
import time

import torch


def slowly(items):
    time.sleep(0.1)
    return torch.ones(8)


def fill():
    for batch in torch.utils.data.DataLoader(range(99), collate_fn=slowly):
        batches.put(batch)


batches, model = queue.Queue(2), torch.nn.Linear(8, 1)
threading.Thread(target=fill, daemon=True).start()
for _ in range(20):
    model(batches.get()).backward()
raise KeyError("labels")
