import numpy as np
import pytest

from tests.compare import compare, compare_errors, normal
from tests.nn.layer_pairs import compare_layer, with_known_weights

PADDING = np.array([[False, False, False], [False, False, True]])


def test_attention_with_separate_projections_extra_keys_and_both_masks():
    def call(T, attention, query, key, value, padding, mask):
        masks = {"key_padding_mask": padding, "attn_mask": mask}
        return [
            *attention(query, key, value, average_attn_weights=False, **masks),
            attention(query, key, value, need_weights=False, **masks)[0],
            *attention(query[:, 0], key[:, 0], value[:, 0], padding[1]),
        ]

    compare_layer(
        lambda nn: nn.MultiheadAttention(4, 2, add_bias_kv=True, add_zero_attn=True, kdim=3, vdim=5),
        call,
        *(normal(2, 2, 4), normal(3, 2, 3), normal(3, 2, 5), PADDING, normal(4, 2, 3) > 0),
    )


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_a_transformer_with_padding_and_a_causal_mask():
    def call(T, model, src, tgt, padding):
        causal = model.generate_square_subsequent_mask(2)
        return [model(src, tgt, tgt_mask=causal, src_key_padding_mask=padding, tgt_is_causal=True)]

    def build(nn):
        return nn.Transformer(4, 2, 1, 1, 6, dropout=0.0, activation="gelu", batch_first=True, norm_first=True)

    compare_layer(build, call, normal(2, 3, 4), normal(2, 2, 4), PADDING, tolerance=1e-3)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_inference_zeroes_padding_only_if_it_trails():
    def run(T, src, padding):
        layer = T.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
        encoder = with_known_weights(T, T.nn.TransformerEncoder(layer, 1)).eval()
        with T.no_grad():
            return [encoder(src, src_key_padding_mask=mask) for mask in (padding, padding.flip(1))]

    compare(run, normal(2, 3, 4), PADDING)


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, x: nn.MultiheadAttention(4, 3),
        lambda nn, x: nn.MultiheadAttention(6, 2)(x, x, x),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x, x[:1]),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x[:, :1], x[:, :1]),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x, x, is_causal=True),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x, x, attn_mask=x[0]),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x, x, attn_mask=x.new_zeros(3, 3).long()),
        lambda nn, x: nn.MultiheadAttention(4, 2)(x, x, x, key_padding_mask=x[..., 0] > 0),
        lambda nn, x: nn.TransformerEncoderLayer(4, 2, activation="swish"),
    ],
)
def test_bad_shapes_and_masks_are_refused(call):
    compare_errors(lambda T, x: call(T.nn, x), normal(3, 2, 4))
