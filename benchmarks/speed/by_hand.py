"""Each work written directly in JAX, tuned: cuDNN attention, donated state, and products on the stored layout."""

from functools import partial
from itertools import cycle

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.speed import data


def _weights(shapes, dtype=jnp.float32):
    return {name: jnp.asarray(data.initial(name, shape), dtype) for name, shape in shapes.items()}


def _affine(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _linear(w, name, x, dtype, bias=True):
    x, weight = x.astype(dtype), w[f"{name}.weight"].astype(dtype)
    if x.size == x.shape[-1]:
        y = jnp.dot(weight, x.ravel(), precision="highest").reshape(*x.shape[:-1], -1)
    else:
        y = lax.dot_general(x, weight, (((x.ndim - 1,), (1,)), ((), ())), "highest")
    return y + w[f"{name}.bias"].astype(dtype) if bias else y


def _normalized(w, name, x, axes):
    wide = x.astype(jnp.float32)
    y = (wide - wide.mean(axes, keepdims=True)) * lax.rsqrt(wide.var(axes, keepdims=True) + 1e-5)
    return (y * w[f"{name}.weight"] + w[f"{name}.bias"]).astype(x.dtype)


def _cross_entropy(logits, targets):
    chosen = jnp.take_along_axis(logits, targets[..., None], -1)[..., 0].astype(jnp.float32)
    return (jax.nn.logsumexp(logits.astype(jnp.float32), -1) - chosen).mean()


def _gpt_shapes(layers, width, heads, vocab, context):
    shapes = {"tok.weight": (vocab, width), "pos.weight": (context, width), **_affine("ln", width)}
    for block in (f"blocks.{i}" for i in range(layers)):
        shapes |= _affine(f"{block}.ln1", width) | _affine(f"{block}.ln2", width)
        shapes |= _affine(f"{block}.qkv", 3 * width, width) | _affine(f"{block}.proj", width, width)
        shapes |= _affine(f"{block}.up", 4 * width, width) | _affine(f"{block}.down", width, 4 * width)
    return shapes


def _gpt(w, ids, positions, attend, sizes, dtype):
    x = w["tok.weight"][ids] + w["pos.weight"][positions]
    for i in range(sizes["layers"]):
        block = f"blocks.{i}"
        packed = _linear(w, f"{block}.qkv", _normalized(w, f"{block}.ln1", x, -1), dtype)
        y = attend(i, *(part.reshape(*ids.shape, sizes["heads"], -1) for part in jnp.split(packed, 3, -1)))
        x = x + _linear(w, f"{block}.proj", y.reshape(x.shape), dtype)
        hidden = jax.nn.gelu(_linear(w, f"{block}.up", _normalized(w, f"{block}.ln2", x, -1), dtype))
        x = x + _linear(w, f"{block}.down", hidden, dtype)
    return _linear(w, "tok", _normalized(w, "ln", x, -1), dtype, bias=False)


def _gpt_logits(w, ids, sizes, dtype):
    attention = partial(
        jax.nn.dot_product_attention, is_causal=True, implementation="cudnn" if dtype == jnp.bfloat16 else None
    )
    return _gpt(w, ids, jnp.arange(ids.shape[1]), lambda i, q, k, v: attention(q, k, v), sizes, dtype)


def _mlp_logits(w, x):
    for name in "02":
        x = jax.nn.relu(_linear(w, name, x, jnp.float32))
    return _linear(w, "4", x, jnp.float32)


def _resnet_blocks():
    inputs = 64
    for stage, (width, depth) in enumerate(data.RESNET_STAGES):
        for place in range(depth):
            yield inputs, width, 2 if stage and not place else 1
            inputs = 4 * width


def _resnet_shapes():
    shapes = {"conv.weight": (64, 3, 7, 7), **_affine("bn", 64), **_affine("head", 1000, 2048)}
    for i, (inputs, width, _) in enumerate(_resnet_blocks()):
        kernels = [(width, inputs, 1, 1), (width, width, 3, 3), (4 * width, width, 1, 1), (4 * width, inputs, 1, 1)]
        for number, kernel in enumerate(kernels[: 3 + (inputs != 4 * width)], 1):
            shapes |= {f"blocks.{i}.conv{number}.weight": kernel, **_affine(f"blocks.{i}.bn{number}", kernel[0])}
    return shapes


def _resnet_logits(w, images, dtype):
    """It keeps no running statistics, which spares it a little work."""

    def layer(x, block, number, stride=1):
        kernel = w[f"{block}conv{number}.weight"].astype(dtype)
        padding = [(kernel.shape[-1] // 2,) * 2] * 2
        y = lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, dimension_numbers=("NHWC", "OIHW", "NHWC"))
        return _normalized(w, f"{block}bn{number}", y, (0, 1, 2))

    x = jax.nn.relu(layer(images.astype(dtype).transpose(0, 2, 3, 1), "", "", 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0)))
    for i, (inputs, width, stride) in enumerate(_resnet_blocks()):
        block = f"blocks.{i}."
        y = layer(jax.nn.relu(layer(jax.nn.relu(layer(x, block, 1)), block, 2, stride)), block, 3)
        x = jax.nn.relu(y + (x if inputs == 4 * width else layer(x, block, 4, stride)))
    return _linear(w, "head", x.mean((1, 2)), dtype)


def _adamw(w, gradients, state):
    mean, power, count = state
    count, rate = count + 1, data.LEARNING_RATE
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    power = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, power, gradients)
    size, correction = rate / (1 - 0.9**count), lax.rsqrt(1 - 0.999**count)
    w = jax.tree.map(
        lambda p, m, v: p * (1 - rate * 0.01) - size * m / (jnp.sqrt(v) * correction + 1e-8), w, mean, power
    )
    return w, (mean, power, count)


def _sgd(w, gradients, velocity):
    velocity = jax.tree.map(lambda v, g: data.SGD["momentum"] * v + g, velocity, gradients)
    return jax.tree.map(lambda p, v: p - data.SGD["lr"] * v, w, velocity), velocity


def training(work, device):
    dtype, sizes = jnp.bfloat16 if device == "cuda" else jnp.float32, data.gpt_sizes(work, device)
    shapes, logits = {
        "gpt": (_gpt_shapes(**sizes), partial(_gpt_logits, sizes=sizes, dtype=dtype)),
        "mlp": (_affine("0", 256, 784) | _affine("2", 256, 256) | _affine("4", 10, 256), _mlp_logits),
        "resnet": (_resnet_shapes(), partial(_resnet_logits, dtype=dtype)),
    }[work]
    w = _weights(shapes)
    zeros = partial(jax.tree.map, jnp.zeros_like, w)
    optimizer, state = (_sgd, zeros()) if work == "resnet" else (_adamw, (zeros(), zeros(), jnp.zeros(())))
    pairs = cycle(jax.device_put(data.batches(work, device)))

    @partial(jax.jit, donate_argnums=(0, 1))
    def update(w, state, x, y):
        loss, gradients = jax.value_and_grad(lambda w: _cross_entropy(logits(w, x), y))(w)
        return *optimizer(w, gradients, state), loss

    def step():
        nonlocal w, state
        w, state, loss = update(w, state, *next(pairs))
        return loss

    return step, float


def decoding(work, device):
    dtype, sizes = jnp.bfloat16 if device == "cuda" else jnp.float32, data.GPT2
    w = _weights(_gpt_shapes(**sizes), dtype)
    shape = (1, sizes["heads"], sizes["context"], sizes["width"] // sizes["heads"])
    caches = [[jnp.zeros(shape, dtype) for _ in "kv"] for _ in range(sizes["layers"])]
    state = caches, jnp.full((1, 1), 7, jnp.int32), jnp.zeros((), jnp.int32), jnp.zeros(())

    @partial(jax.jit, donate_argnums=1, keep_unused=True)
    def advance(w, state):
        caches, token, position, _ = state

        def attend(i, q, *new):
            keys, values = caches[i] = [
                lax.dynamic_update_slice_in_dim(old, x.swapaxes(1, 2), position, 2) for old, x in zip(caches[i], new)
            ]
            scores = jnp.einsum("bthd,bhsd->bhts", q, keys, preferred_element_type=jnp.float32) / shape[-1] ** 0.5
            weights = jax.nn.softmax(jnp.where(jnp.arange(sizes["context"]) <= position, scores, -jnp.inf))
            return jnp.einsum("bhts,bhsd->bthd", weights.astype(dtype), values)

        logits = _gpt(w, token, position, attend, sizes, dtype)
        return caches, logits.argmax(-1), (position + data.STRIDE) % sizes["context"], logits.max().astype(jnp.float32)

    def step():
        nonlocal state
        state = advance(w, state)

    return step, lambda _: float(state[-1])
