"""Under torchrun this file is also each rank's program."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from examples import distributed
from examples.hierarchy.data import generate
from examples.hierarchy.model import Model

LOOPBACK = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def gradients(wrap, backward):
    """Those of the second step, which DDP refuses if the first left a parameter out."""
    torch.manual_seed(0)
    samples = generate(256)
    model = Model(samples, "reasoner", dropout=0)
    wrapped = wrap(model)
    for batch in (samples[:64], samples[64:128]):
        model.zero_grad()
        backward(wrapped, batch)
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    root = Path(__file__).parents[2]
    settings = {"GLOO_SOCKET_IFNAME": LOOPBACK, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(root)}
    command = [sys.executable, *launch.split(), __file__, tmp_path]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=300)

    alone = gradients(lambda model: model, lambda model, b: model(b.features, b.labels).backward())
    assert alone["reasoner.refine.log_rate"] != 0
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), alone, rtol=1e-4, atol=1e-6)


def test_without_torchrun_it_trains_on_one_rank(capsys, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK)
    distributed.main(["--steps", "60"])
    ranks, headline = capsys.readouterr().out.splitlines()
    assert ranks == "ranks: 1"
    assert float(headline.removeprefix("exact match: ")) > 0.5


if __name__ == "__main__":
    dist.init_process_group("gloo")
    found = gradients(DistributedDataParallel, distributed.backward)
    torch.save(found, Path(sys.argv[1]) / f"{dist.get_rank()}.pt")
    dist.destroy_process_group()
