import copy
import itertools
import weakref

import pytest
import torch
import transformers
from ckatorch.core import cka_base
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from arpo.errors import DataWarning, InputError, ReliabilityWarning
from arpo.estimators import compare_layers

pytestmark = pytest.mark.filterwarnings("error::arpo.errors.ArpoWarning")
SIZES = {"vocab_size": 30, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def mlp(width=8):
    return nn.Sequential(nn.Linear(5, width), nn.Tanh(), nn.Linear(width, 3))


def outputs_of(model, x):
    """Returns the output of each item of a `Sequential`, with no hooks."""
    outputs = []
    for layer in model:
        x = layer(x.clone())
        outputs.append(x)
    return outputs


def full_cka(outputs_a, outputs_b):
    """Returns ckatorch's unbiased CKA of each pair, on all the rows at once."""
    pairs = itertools.product(outputs_a, outputs_b)
    values = [cka_base(a.flatten(1), b.flatten(1), unbiased=True) for a, b in pairs]
    return torch.stack(values).detach().view(len(outputs_a), -1)


def assert_equal(cka, expected):
    torch.testing.assert_close(cka, expected, atol=2e-5, rtol=0)


def padded_batch(rows=12, tokens=7):
    lengths = torch.arange(rows) % (tokens - 1) + 2
    mask = (torch.arange(tokens) < lengths[:, None]).long()
    return {"input_ids": torch.randint(3, 30, (rows, tokens)), "attention_mask": mask}


def token_means(states, mask):
    return torch.stack([row[real.bool()].mean(0) for row, real in zip(states, mask, strict=True)])


@pytest.mark.parametrize("sizes", [[8], [4], [4, 6]])
def test_over_every_possible_batch_it_equals_the_full_computation(sizes):
    a, b, x = mlp(), mlp(20), torch.randn(8, 5)
    batches = [x[list(rows)] for size in sizes for rows in itertools.combinations(range(8), size)]
    assert_equal(compare_layers(a, b, batches).cka, full_cka(outputs_of(a, x), outputs_of(b, x)))


def test_shuffled_batches_of_a_loader_come_near_the_full_computation():
    a, b, x = mlp(), mlp(20), torch.randn(900, 5)
    loader = DataLoader(TensorDataset(x, torch.zeros(900)), batch_size=64, shuffle=True)
    result = compare_layers(a, b, loader)
    assert result.rows == 900
    assert (result.cka - full_cka(outputs_of(a, x), outputs_of(b, x))).abs().max() < 0.03


def test_convolutional_maps_are_read_before_an_in_place_activation():
    a = nn.Sequential(nn.ReLU(inplace=True), nn.Conv2d(2, 4, 3), nn.ReLU(inplace=True))
    b = nn.Sequential(nn.Conv2d(2, 3, 3, stride=2), nn.ReLU(inplace=True))
    x = torch.randn(16, 2, 7, 7).contiguous(memory_format=torch.channels_last)
    expected = full_cka(outputs_of(a, x), outputs_of(b, x))
    assert_equal(compare_layers(a, b, [x]).cka, expected)
    assert x.min() < 0


def test_each_call_of_a_reused_module_is_a_layer():
    relu = nn.ReLU()
    a = nn.Sequential(nn.Linear(5, 8), relu, nn.Linear(8, 8), relu)
    b = nn.Sequential(a[0], nn.Tanh())  # shares a module with the first
    x = torch.randn(16, 5)
    result = compare_layers(a, b, [x])
    assert (result.layers_a, result.layers_b) == (("0", "1", "2", "1#2"), ("0", "1"))
    assert_equal(result.cka, full_cka(outputs_of(a, x), outputs_of(b, x)))


def test_the_same_model_twice_runs_once_unless_its_inputs_differ():
    model, x, passes = mlp(), torch.randn(16, 5), []
    outputs = outputs_of(model, x)
    model.register_forward_hook(lambda *_: passes.append(1))
    assert_equal(compare_layers(model, model, [x]).cka, full_cka(outputs, outputs))
    assert len(passes) == 1
    result = compare_layers(model, model, [x], layers="0", layers_b=nn.Linear, prepare_b=torch.abs)
    assert_equal(result.cka, full_cka(outputs[:1], outputs_of(model, x.abs())[::2]))


@pytest.mark.parametrize("fails", [False, True])
def test_the_models_are_left_as_they_were(fails):
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Tanh().eval())
    twin = copy.deepcopy(model)
    if fails:
        with pytest.raises(RuntimeError, match="shapes"):
            compare_layers(model, twin, [torch.randn(16, 4)])
    else:
        result = compare_layers(model, twin, [torch.randn(16, 5)])
        assert_equal(result.cka.diagonal(), torch.ones(3).double())  # so there was no dropout
    assert [layer.training for layer in model] == [True, True, True, False]
    assert not any(module._forward_hooks for module in model.modules())
    assert model[1].num_batches_tracked == 0
    assert torch.backends.mha.get_fastpath_enabled()


def test_no_output_outlives_its_batch():
    model, outputs = mlp(), []
    model[0].register_forward_hook(lambda _, __, output: outputs.append(weakref.ref(output)))

    def batches():
        for _ in range(3):
            assert all(output() is None for output in outputs)
            yield torch.randn(8, 5)

    assert compare_layers(model, mlp(), batches()).rows == 24


def test_a_large_mean_half_precision_and_autocast_lose_nothing():
    model, x = nn.Sequential(nn.ReLU()), torch.rand(32, 500)
    other = x[:, :100].square()
    for rows in (x + 1000, (x * 1000).half(), x.bfloat16()):
        with torch.autocast("cpu"):
            result = compare_layers(model, model, [rows], prepare_b=lambda _: other)
        assert_equal(result.cka, full_cka([rows], [other]))


def test_a_constant_layer_gives_zero_and_nan_stays_in_its_layer():
    a, b = mlp(), mlp()
    nn.init.zeros_(a[2].weight)
    nn.init.constant_(b[2].bias, torch.nan)
    cka = compare_layers(a, b, [torch.randn(13, 5)]).cka
    assert cka[2, :2].tolist() == [0, 0]
    assert cka[:, 2].isnan().all()
    assert cka[:, :2].isfinite().all()


def test_hugging_face_models_are_compared_on_the_mean_of_their_real_tokens():
    config = transformers.BertConfig(**SIZES, intermediate_size=8)
    bert = transformers.BertForSequenceClassification(config).eval()
    gpt = transformers.GPT2Model(transformers.GPT2Config(**SIZES)).eval()
    batch = padded_batch()
    result = compare_layers(bert, gpt, [transformers.BatchEncoding(batch)])
    blocks = ("bert.encoder.layer.0", "bert.encoder.layer.1")
    assert result.layers_a == ("bert.embeddings", *blocks, "bert.pooler", "classifier")
    assert result.layers_b == ("wte", "h.0", "h.1", "ln_f")  # positions are not by row

    def means(model):
        states = model(**batch, output_hidden_states=True).hidden_states
        return [token_means(layer, batch["attention_mask"]) for layer in states]

    assert_equal(result.cka[:3, [1, 3]], full_cka(means(bert), means(gpt)[1:]))

    first = compare_layers(
        bert, bert, [batch], layers="bert.encoder.layer.*", pool=lambda states, _: states[:, 0]
    )
    states = [layer[:, 0] for layer in bert.bert(**batch, output_hidden_states=True).hidden_states]
    assert first.layers_a == blocks
    torch.testing.assert_close(first.cka, full_cka(states[1:], states[1:]), atol=1e-3, rtol=0)


def test_a_decoder_has_its_own_mask():
    config = transformers.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=8, num_layers=2)
    model = transformers.T5Model(config).eval()
    batch = padded_batch()
    batch |= {f"decoder_{key}": value.flip(0) for key, value in batch.items()}
    output = model(**batch)
    encoded = token_means(output.encoder_last_hidden_state, batch["attention_mask"])
    decoded = token_means(output.last_hidden_state, batch["decoder_attention_mask"])
    result = compare_layers(model, model, [batch], layers="encoder", layers_b="decoder")
    assert_equal(result.cka, full_cka([encoded], [decoded]))
    # The decoder has the same rows in reverse, and calls the shared embedding second.
    embedded = token_means(model.shared(batch["input_ids"]), batch["attention_mask"])
    both = [embedded, embedded.flip(0)]
    assert_equal(compare_layers(model, model, [batch], layers="shared").cka, full_cka(both, both))


def test_torchs_encoder_is_read_with_its_padding_mask():
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).eval()
    mask = padded_batch()["attention_mask"]
    batch = {"src": torch.randn(12, 7, 8), "src_key_padding_mask": mask == 0}
    outputs = [model.layers[0](**batch), model(**batch)]
    means = [token_means(output, mask) for output in outputs]
    result = compare_layers(model, model, [batch | {"labels": torch.zeros(12)}])
    assert_equal(result.cka, full_cka(means, means))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(5, 4)
        self.repeated = nn.Tanh()
        self.unused = nn.Linear(4, 4)

    def forward(self, x):
        states = self.rnn(x.transpose(0, 1))[0]
        for step in states[6:]:
            self.repeated(step)
        return states.transpose(0, 1)


def test_a_time_first_layer_is_transposed():
    model, x = Recurrent(), torch.randn(6, 6, 5)
    result = compare_layers(model, nn.ReLU(), [x])
    assert result.layers_a == ("rnn",)
    assert_equal(result.cka, full_cka([model(x)], [x.relu()]))


def test_what_is_left_out_or_unmasked_is_reported():
    model = Recurrent()
    with pytest.warns(DataWarning, match="only some batches had: ..repeated#2"):
        result = compare_layers(model, model, [torch.randn(9, 8, 5), torch.randn(9, 7, 5)])
    assert (result.layers_a, result.cka.shape) == (("rnn", "repeated"), (2, 2))
    with pytest.warns(DataWarning, match="Left out 3 rows"):
        assert compare_layers(model, model, torch.randn(11, 2, 5).split(8)).rows == 8
    with pytest.warns(ReliabilityWarning, match="does not fit the outputs of ..rnn"):
        compare_layers(model, model, [{"x": torch.randn(12, 3, 5), **padded_batch()}])


def test_a_wrapped_and_compiled_model_is_opened():
    model, x = mlp(), torch.randn(16, 5)
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        compiled.eval()(x)
    outputs = outputs_of(model, x)
    assert_equal(compare_layers(compiled, model, [x]).cka, full_cka(outputs, outputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": []}, "at least 4 rows"),
        ({"batches": torch.ones(8, 2, 5)}, "several batches"),
        ({"batches": [["a text"] * 8]}, "got str. Pass prepare="),
        ({"batches": [{"x": [[1, 2]]}]}, "return_tensors"),
        ({"layers": "rn"}, "Did you mean 'rnn'"),
        ({"layers": []}, "empty"),
        ({"layers": [nn.ReLU()]}, "name or its class"),
        ({"layers": nn.Conv2d}, "has no Conv2d"),
        ({"layers": ["rnn", "unused"]}, "'unused' was not called"),
        ({"layers": "rnn", "pool": lambda states, _: states[0]}, r"8 rows .* got \(2, 4\)"),
        ({"prepare_b": lambda x: x[:5]}, "got 8 and 5"),
        ({"model_b": torch.relu}, "nn.Module"),
    ],
)
def test_bad_input_gets_a_clear_error(options, message):
    usual = {"model_a": Recurrent(), "model_b": Recurrent(), "batches": [torch.ones(8, 2, 5)]}
    with pytest.raises(InputError, match=message):
        compare_layers(**usual | options)


def test_the_heat_map_has_a_row_for_each_layer_of_the_first_model():
    from matplotlib import pyplot

    result = compare_layers(mlp(), mlp()[:2], [torch.randn(16, 5)])
    ax = result.plot()
    pyplot.close(ax.figure)
    assert ax.images[0].get_array().tolist() == result.cka.tolist()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["0", "1", "2"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "1"]
