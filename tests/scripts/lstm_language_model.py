"""An LSTM language model with tied weights, truncated backpropagation and hand-written SGD."""

import numpy as np
import torch
from torch import nn

rng = np.random.default_rng(0)
text = "the quick brown fox jumps over the lazy dog. " * 5
letters = sorted(set(text))
batch_size, window, width = 4, 6, 16


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Embedding(len(letters), width)
        self.rnn = nn.LSTM(width, width, num_layers=2)
        self.decoder = nn.Linear(width, len(letters))
        self.decoder.weight = self.encoder.weight

    def forward(self, tokens, hidden):
        self.rnn.flatten_parameters()
        output, hidden = self.rnn(self.encoder(tokens), hidden)
        return self.decoder(output).view(-1, len(letters)), hidden

    def init_hidden(self, rows):
        weight = next(self.parameters())
        return weight.new_zeros(2, rows, width), weight.new_zeros(2, rows, width)


data = torch.LongTensor([letters.index(letter) for letter in text])
data = data.narrow(0, 0, len(data) // batch_size * batch_size).view(batch_size, -1).t().contiguous()
model = LanguageModel()
with torch.no_grad():
    for p in model.parameters():
        p.copy_(torch.tensor(rng.uniform(-0.4, 0.4, p.size())))
criterion = nn.CrossEntropyLoss()

hidden = model.init_hidden(batch_size)
for start in range(0, data.size(0) - window, window):
    inputs, targets = data[start : start + window], data[start + 1 : start + 1 + window].view(-1)
    hidden = tuple(h.detach() for h in hidden)
    model.zero_grad()
    output, hidden = model(inputs, hidden)
    loss = criterion(output, targets)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.25)
    for p in model.parameters():
        p.data.add_(p.grad, alpha=-2.0)
    print(f"train {loss.item():.6f}")

model.eval()
token, hidden = torch.zeros(1, 1, dtype=torch.long), model.init_hidden(1)
with torch.no_grad():
    for _ in range(4):
        output, hidden = model(token, hidden)
        best = output.squeeze().div(0.8).exp().argmax()
        token.fill_(best)
        print(f"letter {int(best)}")
