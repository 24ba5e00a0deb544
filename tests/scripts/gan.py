"""A small convolutional GAN, with one optimizer for each player."""

import numpy as np
import torch
from torch import nn, optim

rng = np.random.default_rng(0)
batch_size, latent = 8, 4

generator = nn.Sequential(
    nn.ConvTranspose2d(latent, 6, 4, 1, 0, bias=False),
    nn.BatchNorm2d(6),
    nn.ReLU(True),
    nn.ConvTranspose2d(6, 1, 4, 2, 1, bias=False),
    nn.Tanh(),
)
discriminator = nn.Sequential(
    nn.Conv2d(1, 6, 4, 2, 1, bias=False),
    nn.LeakyReLU(0.2, inplace=True),
    nn.Conv2d(6, 1, 4, 1, 0, bias=False),
    nn.Sigmoid(),
)


def normal(*shape, std=1.0):
    return torch.Tensor(rng.normal(0, std, shape))


def initialize(module):
    if "Conv" in module.__class__.__name__:
        module.weight.data.copy_(normal(*module.weight.shape, std=0.2))


generator.apply(initialize)
discriminator.apply(initialize)
criterion = nn.BCELoss()
optimizer_d = optim.Adam(discriminator.parameters(), lr=2e-3, betas=(0.5, 0.999))
optimizer_g = optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))

for _ in range(6):
    discriminator.zero_grad()
    label = torch.full((batch_size,), 1.0, dtype=torch.float)
    real_loss = criterion(discriminator(normal(batch_size, 1, 8, 8).tanh()).view(-1), label)
    real_loss.backward()

    fake = generator(normal(batch_size, latent, 1, 1))
    label.fill_(0.0)
    fake_loss = criterion(discriminator(fake.detach()).view(-1), label)
    fake_loss.backward()
    optimizer_d.step()

    generator.zero_grad()
    label.fill_(1.0)
    verdict = discriminator(fake).view(-1)
    generator_loss = criterion(verdict, label)
    generator_loss.backward()
    optimizer_g.step()

    print(f"discriminator {(real_loss + fake_loss).item():.6f}")
    print(f"generator {generator_loss.item():.6f}")
    print(f"fooled {verdict.mean().item():.6f}")
