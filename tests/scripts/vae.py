"""A variational autoencoder on binary vectors."""

import numpy as np
import torch
import torch.utils.data
from torch import nn, optim
from torch.nn import functional as F

rng = np.random.default_rng(0)


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(36, 16), nn.ReLU(), nn.Linear(16, 8))
        self.decoder = nn.Sequential(nn.Linear(4, 16), nn.ELU(), nn.Linear(16, 36), nn.Sigmoid())

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=-1)
        noise = torch.from_numpy(rng.standard_normal(mean.shape)).type_as(mean)
        return self.decoder(mean + noise * log_variance.mul(0.5).exp_()), mean, log_variance


def initialize(module):
    if isinstance(module, nn.Linear):
        module.weight.data = torch.FloatTensor(rng.normal(0, 0.2, module.weight.shape))
        nn.init.zeros_(module.bias)


pictures = torch.tensor(rng.random((32, 1, 6, 6)) < 0.3, dtype=torch.float32)
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(pictures), batch_size=8)
model = VAE().apply(initialize)
optimizer = optim.Adam(model.parameters(), lr=1e-2)

for _ in range(3):
    total = 0
    for (x,) in loader:
        optimizer.zero_grad()
        rebuilt, mean, log_variance = model(x)
        error = F.binary_cross_entropy(rebuilt, x.view(-1, 36), reduction="sum")
        divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
        loss = error + divergence
        loss.backward()
        total += loss.item()
        optimizer.step()
        print(f"train {loss.item() / len(x):.6f}")
    print(f"epoch {total / len(loader.dataset):.6f}")
