"""Each work as a program for `T` in torch and lazy: a step, and a function that reads its result."""

from functools import partial
from importlib import import_module
from itertools import cycle

from benchmarks import programs
from benchmarks.speed import data


def _initialized(T, model, device):
    with T.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(T.from_numpy(data.initial(name, tuple(parameter.shape))))
    return model.to(device)


def _vary(T, model, variant):
    if variant == "dropout":
        F = T.nn.functional
        F.scaled_dot_product_attention = partial(F.scaled_dot_product_attention, dropout_p=0.1)
    if variant == "checkpoint":
        checkpoint = import_module(f"{T.__name__}.utils.checkpoint").checkpoint
        for block in model.blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def _model(T, work, device):
    if work == "gpt":
        return programs.make_gpt(T, **data.gpt_sizes(work, device))
    sizes = {"resnet": [data.RESNET_STAGES], "lstm": [data.input_shape(work, device)[-1]]}
    return getattr(programs, f"make_{work}")(T, *sizes.get(work, ()))


def training(T, work, device, compiled):
    work, _, variant = work.partition("-")
    is_lazy, on_gpu, layout = T.__name__ == "lazy", device == "cuda", {}
    model = _initialized(T, _model(T, work, device), device)
    _vary(T, model, variant)
    if work in ("resnet", "resnet18", "mobilenet", "cnn"):
        layout, T.backends.cudnn.benchmark = {"memory_format": T.channels_last}, True
        optimizer = T.optim.SGD(
            model.to(**layout).parameters(), **data.SGD if work == "resnet" else data.GENTLE_SGD, fused=True
        )
    else:
        optimizer = T.optim.AdamW(model.parameters(), data.LEARNING_RATE, fused=True)
    pairs = cycle(
        [(T.from_numpy(x).to(device, **layout), T.from_numpy(y).to(device)) for x, y in data.batches(work, device)]
    )

    def loss_of(x, y):
        return model(x, y) if work == "gpt" else T.nn.functional.cross_entropy(model(x), y)

    # PyTorch's compiler takes the forward pass, and derives the backward one. lazy's takes the whole step.
    if compiled and not is_lazy:
        loss_of = T.compile(loss_of, mode="reduce-overhead" if on_gpu else None)

    def update(x, y):
        with T.autocast(device, T.bfloat16, enabled=on_gpu and work != "mlp"):
            loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    if compiled and is_lazy:
        update = T.compile(update)
    return lambda: update(*next(pairs)), lambda loss: loss.item()


def decoding(T, work, device, compiled):
    sizes, dtype = data.GPT2, T.bfloat16 if device == "cuda" else T.float32
    model = _initialized(T, programs.make_gpt(T, **sizes), device).to(dtype)
    shape = (1, sizes["heads"], sizes["context"], sizes["width"] // sizes["heads"])
    caches = [[T.zeros(shape, dtype=dtype, device=device) for _ in "kv"] for _ in range(sizes["layers"])]
    token, position = T.full((1, 1), 7, device=device), T.zeros(1, dtype=T.int64, device=device)
    score = T.zeros((), device=device)

    def step():
        logits = model(token, None, caches, position)
        token.copy_(logits.argmax(-1))
        score.copy_(logits.amax())
        position.add_(data.STRIDE).remainder_(sizes["context"])

    if compiled:
        if T.__name__ == "torch":
            for state in (token, position, score, *(cache for pair in caches for cache in pair)):
                T._dynamo.mark_static_address(state)
        step = T.compile(step, mode="reduce-overhead" if device == "cuda" else None)
    T.set_grad_enabled(False)
    return step, lambda _: score.item()
