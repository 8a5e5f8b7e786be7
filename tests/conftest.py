import os
import socket

import pytest
import torch

# Tests run side by side, on small tensors. The variable reaches the processes that they start.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def group_of_one(monkeypatch):
    """It outlives the test's model. A model that frees a busy group holds the GIL while it waits
    for gloo's threads, which need the GIL to finish."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()
