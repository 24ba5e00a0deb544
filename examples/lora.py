"""Teaches a published language model a few answers with Trainer and LoRA, generates, and exports it as StableHLO.

    pip install ".[torch]" transformers accelerate peft
    lazy run --torch examples/lora.py

Only the export is particular to lazy. The rest is a script for a GPU, and runs on whatever this machine has.
"""

import argparse
from pathlib import Path

import peft
import torch
import transformers

import lazy

ANSWERS = {
    "When does the work start?": "When a value is read, or a step ends.",
    "What does the graph become?": "StableHLO, which XLA compiles.",
    "Where does it run?": "On a CPU, a GPU or a TPU.",
    "What is the specification?": "Eager PyTorch.",
}


def prompt(question):
    return f"Q: {question}\nA:"


def train(model, tokenizer, options):
    texts = [f"{prompt(question)} {answer}{tokenizer.eos_token}" for question, answer in ANSWERS.items()]
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    encoded["labels"] = encoded["input_ids"].masked_fill(encoded["attention_mask"] == 0, -100)
    rows = [{name: column[row] for name, column in encoded.items()} for row in range(len(texts))]
    arguments = transformers.TrainingArguments(
        options.output,
        max_steps=options.steps,
        per_device_train_batch_size=len(rows),
        learning_rate=3e-3,
        logging_steps=10,
        save_strategy="no",
        report_to=[],
    )
    lora = peft.LoraConfig(r=8, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, lora)
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    model.save_pretrained(options.output / "adapter")
    return model.merge_and_unload().eval()


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--output", type=Path, default=Path("out/lora"))
    options = parser.parse_args(arguments)

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    model = train(transformers.AutoModelForCausalLM.from_pretrained(options.model), tokenizer, options)

    for question in ANSWERS:
        inputs = tokenizer(prompt(question), return_tensors="pt").to(model.device)
        tokens = model.generate(**inputs, max_new_tokens=16, pad_token_id=tokenizer.eos_token_id)
        print(tokenizer.decode(tokens[0], skip_special_tokens=True))

    sizes = {0: lazy.export.Dim("batch"), 1: lazy.export.Dim("length", max=model.config.max_position_embeddings - 1)}
    program = lazy.export.export(Logits(model).eval(), (tokens.repeat(2, 1),), dynamic_shapes=(sizes,))
    lazy.export.save(program, options.output / "model.lazy")
    (options.output / "model.mlir").write_text(program.stablehlo())
    print(f"The adapter, the archive and its StableHLO are in {options.output}.")


if __name__ == "__main__":
    main()
