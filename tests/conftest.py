import os

import pytest
import torch

# Tests run side by side, on small tensors. The variable reaches the processes that they start.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
