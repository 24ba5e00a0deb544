import pytest
import torch

import lazy
from tests.compare import compare, compare_errors, counting, leaves, normal
from tests.nn.layer_pairs import compare_layer


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.LSTM(3, 4, bidirectional=True, proj_size=2),
        lambda nn: nn.GRU(3, 4, 2, batch_first=True),
        lambda nn: nn.RNN(3, 4, 1, "relu", False),
        lambda nn: nn.LSTMCell(3, 4),
    ],
)
def test_a_state_carries_over_to_the_next_call(build):
    def call(T, layer, x):
        if isinstance(layer, T.nn.RNNCellBase):
            return layer(x[1], layer(x[0]))
        return leaves(layer(x * 2, layer(x)[1]))

    compare_layer(build, call, normal(4, 2, 3))


def test_a_cell_follows_a_change_of_its_nonlinearity():
    def call(T, cell, x):
        cell.nonlinearity = "relu"
        return cell(x)

    compare_layer(lambda nn: nn.RNNCell(3, 4), call, normal(2, 3))


def test_packed_sequences_stop_at_their_own_lengths_in_both_directions():
    def call(T, lstm, x, hidden):
        rnn = T.nn.utils.rnn
        packed = rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
        output, states = lstm(packed, (hidden, hidden * 2))
        return [*packed, *states, *rnn.pad_packed_sequence(output, padding_value=7, total_length=5)]

    compare_layer(lambda nn: nn.LSTM(2, 3, bidirectional=True), call, normal(3, 4, 2), normal(2, 3, 3))


def test_padding_and_packing_lists_of_sequences():
    def run(T, *sequences):
        rnn = T.nn.utils.rnn
        padded = rnn.pad_sequence(sequences), rnn.pad_sequence(sequences, True, -1, "left")
        return padded, rnn.unpack_sequence(rnn.pack_sequence(sequences, enforce_sorted=False))

    compare(run, normal(2, 2), normal(3, 2), normal(1, 2), grad=True)


def test_the_program_does_not_grow_with_the_sequence():
    gru = lazy.nn.GRU(2, 2)
    short, long = (lazy.stablehlo(gru(lazy.zeros(steps, 1, 2))[0]) for steps in (5, 500))
    assert short.count("\n") == long.count("\n")


def test_dropout_falls_between_layers_and_only_in_training():
    rnn = lazy.nn.RNN(2, 3, 2, bias=False, dropout=1.0)
    x = lazy.ones(2, 1, 2)
    (output, hidden), (evaluated, _) = rnn(x), rnn.eval()(x)
    assert lazy.stack([y.any() for y in (output, hidden[0], evaluated)]).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "call",
    [
        lambda nn, x: nn.LSTM(4, 2)(x),
        lambda nn, x: nn.LSTM(3, 2)(x[None]),
        lambda nn, x: nn.LSTM(3, 2)(x[:0]),
        lambda nn, x: nn.LSTM(3, 2)(x.double()),
        lambda nn, x: nn.GRU(3, 3)(x, x[:1, :1]),
        lambda nn, x: nn.GRU(3, 3)(x, x[0]),
        lambda nn, x: nn.GRUCell(3, 3)(x[0], x[0, :1]),
        lambda nn, x: nn.GRU(3, 2, proj_size=1),
        lambda nn, x: nn.LSTM(3, 2, proj_size=2),
        lambda nn, x: nn.RNN(3, 2, dropout=2),
        lambda nn, x: nn.RNN(3, 2.0),
        lambda nn, x: nn.RNN(3, 2, nonlinearity="gelu"),
        lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [1, 2]),
        lambda nn, x: nn.utils.rnn.pack_padded_sequence(x, [2, 0]),
        lambda nn, x: nn.utils.rnn.pad_sequence([]),
    ],
)
def test_bad_shapes_and_settings_are_refused(call):
    compare_errors(lambda T, x: call(T.nn, x), normal(4, 2, 3))


def test_padding_loaded_sequences_needs_no_program():
    def batches(T):
        rows = [T.tensor([1, 2, 3, 4])[1:], T.tensor([5]), T.tensor([6, 7])]
        return [T.nn.utils.rnn.pad_sequence(rows, *options) for options in ((), (True, -1.5, "left"))]

    with counting() as work:
        ours = [batch.tolist() for batch in batches(lazy)]
    assert ours == [batch.tolist() for batch in batches(torch)]
    assert work.executions == 0
