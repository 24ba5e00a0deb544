"""Fine-tunes a published ONNX sentence encoder to sort messages, and exports it for any batch and length.

A model from PyTorch is trained and exported in the same way: see `lazy.from_torch`.
It needs the `examples` extra: run pip install ".[examples]" in the checkout.
"""

import argparse
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import lazy
from lazy import nn
from lazy.export import Dim
from lazy.nn import functional as F

#: The last message of each topic is kept out of training.
MESSAGES = {
    "billing": [
        "I was charged twice this month",
        "Please send me the invoice for March",
        "My card was declined",
        "Why did the price go up?",
        "I would like my money back",
    ],
    "delivery": [
        "My parcel has not arrived",
        "Can you ship to Norway?",
        "The courier left the box in the rain",
        "The tracking number does not work",
        "When will my package get here?",
    ],
    "account": [
        "I forgot my password",
        "How do I change my email address?",
        "Please delete my profile",
        "The confirmation code never comes",
        "I cannot log in",
    ],
}
FILES = ["onnx/model.onnx", "tokenizer.json"]
LONGEST = 128


class Classifier(nn.Module):
    def __init__(self, encoder, width, classes):
        super().__init__()
        self.encoder, self.head = encoder, nn.Linear(width, classes)

    def forward(self, ids, mask):
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": lazy.zeros_like(ids)}
        states = self.encoder(*(given[name] for name in self.encoder.input_names))
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def encode(tokenizer, texts, device):
    """The tokens of the texts, padded to one length, and the mask of those that are not padding."""
    encodings = [tokenizer.encode(text) for text in texts]
    # A published tokenizer may pad by itself.
    rows = [lazy.tensor(each.ids[: min(sum(each.attention_mask), LONGEST)]) for each in encodings]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(device)
    return ids.clamp(min=0), (ids >= 0).long()


def train(model, inputs, labels, steps):
    groups = [{"params": model.encoder.parameters(), "lr": 5e-5}, {"params": model.head.parameters(), "lr": 1e-2}]
    optimizer = lazy.optim.AdamW(groups)
    for step in range(1, steps + 1):
        loss = F.cross_entropy(model(*inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step in (1, steps) or step % 10 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--output", default="classifier.lazy", help="the archive to write")
    parser.add_argument("--device", default=lazy.accelerator.current_accelerator() or "cpu", help="cpu, cuda or tpu")
    options = parser.parse_args(arguments)
    is_local = Path(options.model).is_dir()
    folder = Path(options.model if is_local else snapshot_download(options.model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{options.model} has no {missing[0]}")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # From version 1.0 of tokenizers, only a compiled tokenizer encodes.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    lazy.manual_seed(0)
    texts, labels = zip(*((text, label) for label, topic in enumerate(MESSAGES.values()) for text in topic[:-1]))
    inputs = encode(tokenizer, texts, options.device)
    encoder = lazy.onnx.load(folder / "onnx/model.onnx").to(options.device)
    # A shape is known without running anything.
    width = encoder(*[inputs[1]] * len(encoder.input_names)).shape[-1]
    model = Classifier(encoder, width, len(MESSAGES)).to(options.device)
    train(model, inputs, lazy.tensor(labels, device=options.device), options.steps)

    axes = {0: Dim("batch"), 1: Dim("length", max=LONGEST)}
    lazy.export.save(lazy.export.export(model, inputs, dynamic_shapes=(axes, axes)), options.output)
    print(f"wrote {options.output}")

    # From here on, neither the ONNX file nor `Classifier` is needed.
    deployed = lazy.export.load(options.output).module()
    unseen = [topic[-1] for topic in MESSAGES.values()]
    for text, label in zip(unseen, deployed(*encode(tokenizer, unseen, options.device)).argmax(1).tolist()):
        print(f"{list(MESSAGES)[label]}: {text}")


if __name__ == "__main__":
    main()
