"""Trainer, with accelerate and peft, and Lightning choose the device as their GPU, and train as they do on the CPU."""

import lightning
import peft
import pytest
import torch
import transformers

from benchmarks.libraries.architectures import ARCHITECTURES

pytestmark = [pytest.mark.tiers("interpreter"), pytest.mark.filterwarnings("ignore")]


def fine_tuned(folder, resumes=False, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(ARCHITECTURES["llama"].build(), peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(96, (8, 6))]
    settings = {"max_steps": 4, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "save_steps": 2}
    arguments = transformers.TrainingArguments(
        folder, learning_rate=0.05, logging_steps=1, report_to=[], gradient_checkpointing=True, **settings, **options
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
    trainer.train(resume_from_checkpoint=str(folder / "checkpoint-2") if resumes else None)
    assert model.device.type == ("cpu" if "use_cpu" in options else "cuda")
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry] + [trainer.evaluate()["eval_loss"]]


def test_trainer(tmp_path):
    expected = fine_tuned(tmp_path / "cpu", use_cpu=True)
    assert expected[0] - expected[-1] > 0.01
    assert fine_tuned(tmp_path) == pytest.approx(expected, abs=1e-3)
    assert fine_tuned(tmp_path, resumes=True) == pytest.approx(expected, abs=1e-3)
    assert fine_tuned(tmp_path / "low", bf16=True) == pytest.approx(expected, abs=2e-2)


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(3, 1), set()

    def training_step(self, batch, index):
        output = self.layer(batch)
        self.seen.add((output.device.type, output.dtype))
        self.log("loss", loss := (output - 1).square().mean(), on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.1)


def fitted(folder, **options):
    torch.manual_seed(0)
    model, batches = Regression(), torch.utils.data.DataLoader(torch.randn(8, 3), batch_size=4)
    trainer = lightning.Trainer(max_epochs=2, default_root_dir=folder, gradient_clip_val=1.0, **options)
    trainer.fit(model, batches)
    restored = Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    return model.seen, [*restored.layer.weight[0].tolist(), trainer.callback_metrics["loss_epoch"].item()]


@pytest.mark.parametrize(("precision", "dtype"), [("32", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_lightning(tmp_path, precision, dtype):
    expected = fitted(tmp_path, accelerator="cpu", precision=precision)[1]
    assert fitted(tmp_path, precision=precision) == ({("cuda", dtype)}, pytest.approx(expected, rel=1e-2))


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_model_with_a_device_map_generates(tmp_path, cache):
    (source := ARCHITECTURES["llama"].build()).save_pretrained(tmp_path)
    model, prompt = type(source).from_pretrained(tmp_path, device_map="auto"), torch.tensor([[5, 6, 7]])
    tokens = model.generate(prompt.cuda(), max_new_tokens=4, cache_implementation=cache)
    assert tokens.is_cuda and tokens.tolist() == source.generate(prompt, max_new_tokens=4).tolist()
