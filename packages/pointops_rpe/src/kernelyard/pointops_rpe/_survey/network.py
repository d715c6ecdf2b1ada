"""The network: a transformer on the voxels, and a perceptron that gives each point its class."""

import torch
from torch import Tensor, nn

from .._models.stratified import StratifiedTransformer
from . import features

_WIDTH = 64
_LEAST_DEVIATION = 0.2  # a feature that hardly varies in training must not be magnified


def _backbone() -> nn.Module:
    return StratifiedTransformer(
        _WIDTH,
        _WIDTH,
        depths=(1, 1, 2, 2),
        channels=32,
        num_heads=2,
        window_size=4.0,
        quant_size=0.5,
        stem="linear",
        drop_path=0,
    )


class Network(nn.Module):
    """Ground and the grass on it share a voxel, so the last word is each point's own."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features.WIDTH))
        self.register_buffer("deviation", torch.ones(features.WIDTH))
        self.embed_voxel = nn.Sequential(nn.Linear(features.WIDTH + 1, _WIDTH), nn.GELU())
        self.backbone = _backbone()
        self.embed_point = nn.Linear(features.WIDTH, _WIDTH)
        self.head = nn.Sequential(
            nn.GELU(), nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, classes)
        )

    def standardise_like(self, batch: features.Batch) -> None:
        deviation, mean = torch.std_mean(batch.features, 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp(min=_LEAST_DEVIATION))

    def forward(self, batch: features.Batch) -> Tensor:
        """Scores [M, classes]."""
        of_points, of_voxels = (
            (values - self.mean) / self.deviation
            for values in (batch.features, batch.voxel_features)
        )
        embedded = self.embed_voxel(torch.cat([of_voxels, batch.voxel_fullness], 1))
        context = self.backbone(embedded, batch.voxel_xyz, batch.voxel_ends)
        return self.head(self.embed_point(of_points) + context.index_select(0, batch.voxels))


def new_network(classes: int, seed: int = 0) -> Network:
    """On the CPU in float32. Torch's defaults do not change it, nor it torch's generator."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        network = Network(classes).float()
        torch.default_generator.manual_seed(seed)
        for module in network.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()
        for name, parameter in network.named_parameters():
            if name.endswith("_table"):
                nn.init.normal_(parameter, std=0.02)
    return network
