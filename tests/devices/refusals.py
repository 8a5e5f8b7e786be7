"""Faults that the stand-in must catch, or its scenarios would prove nothing."""

import torch

from tests.devices import stand_in

if __name__ == "__main__":
    device = stand_in.install()
    here, host = torch.ones(2, 2, device=device), torch.ones(2, 2)
    rows = torch.tensor([0, 1], device=device)
    assert (here[torch.tensor([1, 0])] * torch.tensor(2.0)).double().tolist() == [[2, 2], [2, 2]]
    assert torch.rand(2, device=device, generator=torch.Generator(device)).device == device
    stand_in.Rules.float64 = False
    for fault in [
        lambda: here + host,
        lambda: torch.cat([host, here]),
        lambda: host[rows],
        lambda: here.index_select(0, rows.cpu()),
        lambda: here.numpy(),
        lambda: here.long() @ here.long(),
        lambda: torch.rand(2, device=device, generator=torch.Generator()),
        lambda: here.double(),
        lambda: host.double().to(device),
    ]:
        try:
            fault()
            print("accepted")
        except (RuntimeError, TypeError):
            print("refused")
