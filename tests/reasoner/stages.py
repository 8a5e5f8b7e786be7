import torch

import iltn


def learned(kb, **options):
    """A reasoner with a learned stage whose weights are all random, so that each has an effect."""
    stage, generator = iltn.LearnedRefine(**options), torch.Generator().manual_seed(0)
    for parameter in stage.parameters():
        parameter.data = 0.2 * torch.randn(parameter.shape, generator=generator)
    return iltn.Reasoner(kb, refine=stage)
