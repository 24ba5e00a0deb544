"""What a random program is made of. `Operands` fills in the braces."""


def _each(template: str, words: str) -> list[str]:
    return [template.replace("@", word) for word in words.split()]


ELEMENTWISE = [
    *_each("{x} @ {operand}", "+ + - * * / < >= == != & | ^"),
    *_each("{number} @ {x}", "+ - * / >"),
    *_each("{x} @ {divisor}", "// %"),
    *_each("T.@({x}, {y})", "maximum minimum fmax logical_and logical_xor atan2 logaddexp isclose rsub"),
    *_each("{x}.@()", "neg abs sign relu square floor ceil round trunc frac logical_not bitwise_not isnan isfinite"),
    *_each("{x}.@()", "exp sin cos tanh sigmoid atan erf expm1 reciprocal sqrt log sgn nan_to_num"),
    *_each("({x}.abs() + 1).@()", "log rsqrt sqrt log1p log2 lgamma"),
    *_each("{x} ** @", "0 1 2 3 2.0 0.5 -1"),
    *_each("{x}.div({divisor}, rounding_mode='@')", "floor trunc"),
    *_each("{x}.@({z}, {w}, value={small})", "addcmul"),
    *_each("{x}.@({y}, alpha={number})", "add sub"),
    *_each("{x}.@({number})", "clamp_min clamp_max"),
    "2 ** {x}.clamp(0, 4)", "{x}.fmod({divisor})", "{x} << 1", "{x} >> 1", "{x}.clamp(-1, 2)", "{x}.clamp(min={y})",
    "T.where({mask}, {x}, {operand})", "T.where({mask}, {number}, {x})", "{x}.masked_fill({mask}, {number})",
    "{x}.lerp({z}, 0.25)", "{x}.lerp({z}, {w})",
]  # fmt: skip

COPIES = [
    *_each("{x}.@()", "clone contiguous contiguous detach detach float double"),
    *_each("T.@_like({x})", "zeros ones"),
    "{castable}.to({dtype})", "{castable}.to({dtype})", "{castable}.type_as({any})", "T.full_like({x}, {small})",
    "{x}.new_ones({x}.shape)", "T.arange({size})", "T.eye({size}, 3)", "T.linspace(0, 2, {size})", "{fresh}",
    "{x}.clone(memory_format=T.contiguous_format)", "{x}.detach().clone().requires_grad_()",
]  # fmt: skip

REDUCTIONS = [
    *_each("{x}.@()", "sum sum mean max min any all argmax count_nonzero norm var median"),
    *_each("{x}.@({d}, keepdim={flag})", "sum sum mean amax amin any all argmax argmin logsumexp var std nansum"),
    *_each("{x}.@({dims}, keepdim={flag})", "sum mean amax"),
    *_each("{x}.@({d}, keepdim={flag})[{bit}]", "max min"),
    *_each("{x}.@({d})", "cumsum cumsum softmax log_softmax"),
    *_each("{x}.clamp(-2, 2).@({d})", "prod cumprod"),
    *_each("{x}.@({d})[{bit}]", "cummax cummin"),
    *_each("{x}.norm(@, {d})", "1 2 float('inf')"),
    "{x}.sum({d}, dtype=T.float64)", "{x}.var({d}, correction=0)", "{x}.diff(dim={d})",
    # Rounding decides on which side of its cut a complex logarithm falls.
    "T.aminmax({x}.detach(), dim={d})[{bit}]", "{x}.real.logcumsumexp({d})",
]  # fmt: skip

PRODUCTS = [
    "{x} @ {matrix}", "{x} @ {x}.mT", "{x}.mT @ {z}", "{x} @ {row}", "F.linear({x}, {matrix}.T)",
    "T.outer({x}.flatten()[:5], {row})", "T.dot({x}.flatten(), {z}.flatten())",
    "T.kron({x}.contiguous(), {row}.contiguous())",
    "T.einsum('...i,...i->...', {x}, {z})", "T.einsum('i...,j...->ij', {x}, {z})", "T.bmm({x}, {z}.mT)",
    "T.addmm({x}[:, :1], {x}, {matrix}, beta={small}, alpha=2)", "T.tensordot({x}, {z}, ([{d}], [{d}]))",
]  # fmt: skip

VIEWS = [
    "{x}.transpose({d}, {e})", "{x}.transpose({d}, {e})", "{x}.permute({permutation})", "{x}.movedim({d}, {e})",
    "{x}[{before}{place}]", "{x}[{before}{slice}]", "{x}[{before}{slice}]", "{x}[..., {slice}]", "{x}[None]",
    "{x}[{before}T.tensor({place}) + 0]", "{x}.narrow({d}, {place}, 1)", "{x}.select({d}, {place})",
    "{x}.view({reshaped})", "{x}.reshape({reshaped})", "{x}.flatten()", "{x}.flatten({d})", "{x}.view_as({z})",
    "{x}.unsqueeze({d})", "{x}.squeeze()", "{x}.squeeze({d})", "{x}.unsqueeze(0).expand(2, *{x}.shape)",
    "{y}.expand_as({x})", "{x}.diagonal({small}, {d}, {e})", "{x}.unfold({d}, 2, {bit} + 1)", "{x}.t()", "{x}.mT",
    "{x}.unflatten({d}, (1, -1))", "{x}.chunk(2, {d})[-1]", "{x}.split(2, {d})[0]", "{x}.unbind({d})[{place}]",
    "{x}.tensor_split(2, {d})[{bit}]", "{x}.real", "{x}.imag", "{complex}.conj()", "T.view_as_real({x}.resolve_conj())",
]  # fmt: skip

INDEXING = [
    "{x}[{before}{signed}]", "{x}[{before}{signed}]", "{x}[{before}[{place}, 0]]", "{x}[{advanced}]", "{x}[{advanced}]",
    "{x}.index_select({d}, {indices})", "{x}.gather({d}, {spread})", "{x}.take_along_dim({spread}, {d})",
    "{x}.take(places((3,), {x}.numel(), {seed}))", "F.embedding(places((2, 3), len({x}), {seed}), {x})",
    "F.one_hot({indices}, {size})", "{x}.clone().select_scatter({z}.select({d}, 0), {d}, {place})",
    "{x}.clone().slice_scatter({z}.narrow({d}, 0, 1), {d}, 0, 1)",
]  # fmt: skip

#: Methods that have an in-place form too, for which `@` stands.
UPDATES = [
    *[f"{name}@({{operand}})" for name in ("add", "add", "sub", "mul", "mul", "div", "bitwise_or")],
    *[f"{name}@()" for name in ("neg", "relu", "abs", "tanh", "sigmoid", "exp", "floor", "tril")],
    *[f"scatter_reduce@({{d}}, {{spread}}, {{z}}, '{how}', include_self={{flag}})" for how in ("sum", "amax", "mean")],
    "clamp@(-1, 2)", "pow@(2)", "remainder@({divisor})", "addcmul@({z}, {w})", "lerp@({z}, 0.5)", "cumsum@({d})",
    "triu@({small})", "masked_fill@({mask}, {number})", "masked_scatter@({mask}, {z})",
    "scatter@({d}, {shuffled}, {z})", "scatter@({d}, {spread}, {small})", "scatter_add@({d}, {spread}, {z})",
    "index_add@({d}, {indices}, {z}.index_select({d}, {indices}))", "index_fill@({d}, {indices}, {small})",
    "index_copy@({d}, {distinct}, {z}.index_select({d}, {distinct}))",
    "index_put@((places((3,), len({x}), {seed}),), {z}[0], accumulate=True)",
]  # fmt: skip

JOINS = [
    "T.cat([{x}, {alike}], {d})", "T.cat([{x}, {z}[{before}{slice}], {x}], {d})", "T.stack([{x}, {alike}], {d})",
    "T.vstack([{x}, {z}])", "T.hstack([{x}, {z}])", "{x}.flip({dims})",
    "{x}.roll({small}, {d}).contiguous()", "{x}.roll({small})",
    "{x}.repeat(2, *[1] * {x}.ndim)", "{x}.tile((2,))", "{x}.repeat_interleave(2, {d})", "{x}.rot90(1, ({d}, {e}))",
    "F.pad({x}, ({small}, 1), value={bit})", "{x}.diag_embed()", "{x}.diag()", "{x}.trace()",
    *_each("F.pad({x}, (1, {bit}), '@')", "reflect replicate circular"),
]  # fmt: skip

# Which of several equal elements is picked is open, except in a stable sort.
SORTING = [
    "{x}.sort(dim={d}, descending={flag}, stable=True)[{bit}]", "{x}.argsort(dim={d}, stable=True)",
    "{x}.detach().topk(2, {d}, {flag})[0]", "{x}.detach().kthvalue(1, {d})[0]", "{x}.detach().clone().median({d})[0]",
    "T.searchsorted({row}.nan_to_num().sort()[0], {x}, right={flag})", "T.isin({x}, {any}.contiguous())",
    "T.bucketize({x}, T.tensor([-1, 0, 2]))",
]  # fmt: skip

LAYERS = [
    *_each("F.@({x})", "gelu silu softplus leaky_relu elu hardtanh relu6 logsigmoid mish hardswish softsign"),
    *_each("F.@_loss({x}, {z}, reduction={reduction})", "mse l1 smooth_l1 huber"),
    *_each("F.@_pool1d({x}.contiguous(), 2, {bit} + 1, ceil_mode={flag})", "max avg"),
    *_each("F.@_pool2d({x}, 2, padding={bit})", "max avg"),
    *_each("F.interpolate({x}, scale_factor=2, mode='@')", "nearest linear bilinear"),
    "F.layer_norm({x}, {x}.shape[-1:], {row}, {row})", "F.rms_norm({x}, {x}.shape[-1:], eps=1e-3).contiguous()",
    "F.batch_norm({x}, None, None, training=True)", "F.group_norm({x}, 1)", "F.normalize({x}, dim={d}, eps=0.125)",
    "F.cross_entropy({x}, {classes}, reduction={reduction}, label_smoothing={bit} / 4, ignore_index={bit})",
    "F.nll_loss({x}, {classes}, reduction={reduction})", "F.binary_cross_entropy_with_logits({x}, {z}.sigmoid())",
    "F.scaled_dot_product_attention({x}, {z}, {w}, is_causal={flag}).contiguous()", "F.glu({x}, {d})",
    "F.conv1d({x}, data((2, {x}.shape[-2], 2), {x}.dtype, {seed}), padding={bit}).contiguous()",
    "F.adaptive_avg_pool1d({x}.contiguous(), 2)",
    "F.conv2d({x}, data((2, {x}.shape[-3], 2, 1), {x}.dtype, {seed}), stride={bit} + 1, padding=1)",
]  # fmt: skip

#: Expressions whose shape depends on values, so that they read.
SELECTIONS = ["{x}[{mask}]", "{x}.nonzero()", "{x}.masked_select({mask})", "{x}.detach().nan_to_num().unique()"]

WRITES = [
    *["{x}." + update.replace("@", "_") for update in UPDATES],
    *_each("{x} @= {operand}", "+ - *"),
    *_each("{x}[{before}{slice}] @ {number}", "= += *="),
    *_each("{x}[{mask}] @ {small}", "= +="),
    *_each("T.@({z}, {operand}, out={x})", "add mul div"),
    *_each("T.@({z}, out={x})", "neg tanh"),
    "{x}.detach().lt_({operand})", "{x}.detach().logical_not_()", "T.gt({z}, {operand}, out={x}.detach())",
    "{x}.copy_({y})", "{x}.copy_({z})", "{x}.fill_({number})", "{x}.zero_()", "{x}[...] = {z}",
    "{x}[{before}{place}] = {number}", "{x}[{before}{place}] = {z}[{before}0]", "{x}[{advanced}] = {small}",
    "{x}[{before}{slice}] = {z}[{before}{slice}]", "{x}[{before}{distinct}] = {z}[{before}{distinct}]",
    "{x}[{before}{distinct}] += 1", "T.cumsum({z}, {d}, out={x})", "T.sum(T.stack([{z}, {w}]), 0, out={x})",
    "T.where({mask}, {z}, {w}, out={x})", "F.relu({x}, inplace=True)", "{x}.diagonal(0, {d}, {e}).fill_(1)",
]  # fmt: skip

RESHAPES_IN_PLACE = ["{x}.unsqueeze_({d})", "{x}.squeeze_()", "{x}.transpose_({d}, {e})"]

# What a gradient shares its memory with, and how it lies there, is open.
_COPIED = ".clone(memory_format=T.contiguous_format)"

BACKWARD = [
    "{x}.backward({cotangent}, retain_graph=True)", "{x}.backward({cotangent}, retain_graph=True)",
    "{x}.backward({cotangent})", "{x}.sum().backward(retain_graph=True)",
    "({x}.sum() + {tracked}.mean()).backward(retain_graph=True)",
    "{x}.backward({cotangent}, retain_graph=True, inputs=[{leaf}])",
    "{new} = T.autograd.grad({x}, {leaf}, {cotangent}, retain_graph=True, allow_unused=True)[0]" + _COPIED,
]  # fmt: skip

#: These name what lies between the leaves and a result, which is not there to see once a compiled call has returned.
BACKWARD_WITHIN = [
    "{new} = T.autograd.grad({x}, {leaf}, {cotangent}, create_graph=True, allow_unused=True)[0]" + _COPIED,
    "{new} = T.autograd.grad(({x} * {x}).sum(), {tracked}, create_graph=True, allow_unused=True)[0]" + _COPIED,
    "{new} = T.autograd.grad({x}, {tracked}, {cotangent}, retain_graph=True, allow_unused=True)[0]" + _COPIED,
]

GRADIENTS = [
    "{leaf}.grad = None", "{leaf}.grad.zero_()", "{leaf}.grad.mul_(0.5)", "{new} = {leaf}.grad" + _COPIED,
    "with T.no_grad(): {leaf}.sub_({leaf}.grad.clamp(-2, 2), alpha=0.5)",
]  # fmt: skip

READS = ["{new} = {x}.tolist()", "{new} = {x}.sum().item()", "{new} = bool({x}.any())", "sync()", "sync()"]

#: Each family of expressions, with its share.
EXPRESSIONS = [
    (ELEMENTWISE, 22), (COPIES, 8), (REDUCTIONS, 10), (PRODUCTS, 5), (VIEWS, 22), (INDEXING, 7), (JOINS, 7),
    (["{x}." + update.replace("@", "") for update in UPDATES], 5), (SORTING, 3), (LAYERS, 7),
]  # fmt: skip
