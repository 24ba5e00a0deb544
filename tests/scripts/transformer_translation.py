"""A compiled transformer encoder-decoder that learns to reverse padded sequences."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

rng = np.random.default_rng(0)
PAD, START, VOCABULARY, WIDTH = 0, 1, 12, 16


class PositionalEncoding(nn.Module):
    def __init__(self, max_len=20):
        super().__init__()
        position = torch.arange(max_len).unsqueeze(1)
        rate = torch.exp(torch.arange(0, WIDTH, 2) * (-math.log(10000.0) / WIDTH))
        table = torch.zeros(max_len, WIDTH)
        table[:, 0::2] = torch.sin(position * rate)
        table[:, 1::2] = torch.cos(position * rate)
        self.register_buffer("table", table.unsqueeze(0))

    def forward(self, x):
        return x + self.table[:, : x.size(1)]


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, padding_idx=PAD)
        self.position = PositionalEncoding()
        self.transformer = nn.Transformer(WIDTH, 2, 1, 1, 32, dropout=0.0, batch_first=True)
        self.generator = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, source, target):
        length = target.size(1)
        output = self.transformer(
            self.position(self.embedding(source) * math.sqrt(WIDTH)),
            self.position(self.embedding(target) * math.sqrt(WIDTH)),
            tgt_mask=torch.triu(torch.ones(length, length, dtype=torch.bool), diagonal=1),
            src_key_padding_mask=source == PAD,
            tgt_key_padding_mask=target == PAD,
            memory_key_padding_mask=source == PAD,
        )
        return self.generator(output)


def get_batch():
    rows = [rng.integers(2, VOCABULARY, length).tolist() for length in (6, 3, 5, 4)]
    source = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    target = pad_sequence([torch.tensor([START, *row[::-1]]) for row in rows], batch_first=True)
    return source, target


model = Translator()
weights = {name: rng.normal(0, 0.3, p.shape) for name, p in model.named_parameters()}
model.load_state_dict({name: torch.as_tensor(w) for name, w in weights.items()}, strict=False)
model = torch.compile(model)
criterion = nn.CrossEntropyLoss(ignore_index=PAD, label_smoothing=0.1)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.98), eps=1e-6)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / 4))

for _ in range(8):
    source, target = get_batch()
    logits = model(source, target[:, :-1])
    loss = criterion(logits.reshape(-1, logits.shape[-1]), target[:, 1:].reshape(-1))
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    scheduler.step()
    print(f"train {loss:.6f}")
