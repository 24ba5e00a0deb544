"""A CNN classifier fed by a DataLoader, with a validation pass."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.utils.data import DataLoader, Dataset

rng = np.random.default_rng(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.backends.cudnn.allow_tf32 = False


class Pictures(Dataset):
    def __init__(self, count):
        self.labels = rng.integers(0, 4, count)
        self.pixels = rng.integers(0, 128, (count, 12, 12, 1), dtype=np.uint8)
        for picture, label in zip(self.pixels, self.labels, strict=True):
            picture[3 * label : 3 * label + 3] += 100

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        picture = torch.from_numpy(self.pixels[index]).permute(2, 0, 1).float().div(255)
        return (picture - 0.5) / 0.25, int(self.labels[index])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )
        self.conv = nn.Conv2d(4, 8, kernel_size=3)
        self.fc = nn.Linear(32, 4)

    def forward(self, x):
        x = F.avg_pool2d(F.relu(self.conv(self.features(x))), 2)
        return F.log_softmax(self.fc(torch.flatten(x, 1)), dim=1)


model = Net().to(device)
for p in model.parameters():
    p.data.copy_(torch.from_numpy(rng.normal(0, 0.3, tuple(p.shape))))
train_loader = DataLoader(Pictures(32), batch_size=8, sampler=rng.permutation(32).tolist())
test_loader = DataLoader(Pictures(8), batch_size=8)
optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=1e-4)
scheduler = optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)

for _ in range(3):
    model.train()
    for data, target in train_loader:
        data, target = data.to(device), target.to(device)
        optimizer.zero_grad()
        loss = F.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
        print(f"train {loss.item():.6f}")
    scheduler.step()

    model.eval()
    total, correct = 0.0, 0
    with torch.no_grad():
        for data, target in test_loader:
            data, target = data.to(device), target.to(device)
            output = model(data)
            total += F.nll_loss(output, target, reduction="sum").item()
            guess = output.argmax(dim=1, keepdim=True)
            correct += guess.eq(target.view_as(guess)).sum().item()
    print(f"test {total / len(test_loader.dataset):.6f}")
    print(f"correct {correct}")
