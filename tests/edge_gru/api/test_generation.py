"""Generation and perplexity, against PyTorch and NumPy."""

import numpy as np
import pytest
import torch

import edge_gru
from edge_gru import EdgeGruError
from edge_gru_kernels.vocabulary import Vocabulary
from front_door import Net, cli, cli_json, fp32, refused

LETTERS = list("\n abcdefg")


def writer(tokens=9, last=False):
    net = Net(9 if not tokens else 6, 9, last, tokens)
    net.fc.weight.data *= 8
    net.gru.weight_ih_l0.data *= 4
    return net


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("writer") / "m.egru"
    edge_gru.export(writer(), path, vocab=LETTERS)
    return path


@pytest.mark.parametrize(("tokens", "window"), [(9, None), (0, None), (9, 3)])
def test_greedy_text_takes_the_likeliest_token_each_time(tokens, window):
    model, ids = edge_gru.export(writer(tokens, bool(window)), vocab=LETTERS, window=window), [2, 3]
    for _ in range(20):
        scores = model.run(np.array(ids) if tokens else np.eye(9)[ids])
        ids.append(int(scores.reshape(-1, 9)[-1].argmax()))
    assert model.generate([2, 3], 20) == ids[2:] == model.generate([2, 3], 20, top_k=1, seed=5)
    assert model.generate("ab", 20) == "".join(LETTERS[at] for at in ids[2:])


@pytest.mark.parametrize("ending", [None, "softmax", "log_softmax", "last, softmax"])
@pytest.mark.parametrize(("temperature", "top_k"), [(1, 9), (0.5, 9), (3, 4)])
def test_tokens_are_drawn_as_often_as_their_probabilities_say(ending, temperature, top_k):
    model, draws = edge_gru.export(writer(), after=ending), 1500
    logits = fp32(writer(), [[4]])[0, 0].astype(np.float64)
    shares = np.exp(logits / temperature) * (logits >= np.sort(logits)[-top_k])
    shares /= shares.sum()
    drawn = [
        model.generate([4], 1, temperature=temperature, top_k=top_k, seed=seed)[0] for seed in range(draws)
    ]
    spread = np.sqrt(draws * shares * (1 - shares))
    assert (np.abs(np.bincount(drawn, minlength=9) - draws * shares) <= 4 * spread + (shares > 0)).all()


def test_the_command_gives_pythons_text_and_stops_before_the_stop_token(path):
    model = edge_gru.load(path)
    text = model.generate("a b", 300, temperature=2, seed=7)
    assert text != model.generate("a b", 300, temperature=2, seed=8)
    options = ("--prompt", "a b", "--max-tokens", 300, "--temperature", 2, "--seed", 7)
    assert cli("generate", path, *options).stdout == text + "\n"
    assert cli_json("generate", path, *options, "--stop", r"\n")["text"] == text[: text.index("\n")]
    assert model.generate() == model.generate("\n")


def test_what_cannot_be_generated_is_refused(path):
    assert "vocabulary" in refused("generate", path, "--prompt", "xyz")
    assert "stop token" in refused("generate", path, "--stop", "ab")
    assert "temperature" in refused("generate", path, "--temperature", "nan")
    with pytest.raises(EdgeGruError, match="from 0 to 8"):
        edge_gru.load(path).generate([-1])
    with pytest.raises(EdgeGruError, match="its own tokens"):
        edge_gru.export(Net()).generate([1])


@pytest.mark.parametrize("window", [None, 4])
def test_perplexity_on_a_text_file_is_pytorchs(tmp_path, window):
    ids, text, path = (
        np.random.default_rng(0).integers(9, size=80),
        tmp_path / "text.txt",
        tmp_path / "m.egru",
    )
    text.write_text("".join(LETTERS[at] for at in ids))
    net = writer(last=bool(window))
    model = edge_gru.export(net, path, vocab=LETTERS, window=window, after="softmax")
    contexts = [ids[None, max(end - (window or end), 0) : end] for end in range(1, len(ids))]
    logits = torch.tensor(np.stack([fp32(net, x).reshape(-1, 9)[-1] for x in contexts]))
    truth = float(torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:])).exp())
    alone, beside = cli_json("check", path, "--data", text), edge_gru.check(model, text, net)
    assert (alone["tokens"], beside.metric) == (79, "perplexity")
    assert beside.fp32 == pytest.approx(truth, rel=1e-4)
    assert alone["perplexity"] == pytest.approx(beside.int8) == pytest.approx(truth, rel=0.01)
    assert "--reference" in refused("check", path, "--data", text, "--min-snr", 30)


@pytest.mark.parametrize(
    ("tokens", "text", "ids"),
    [
        (["<unk>", "<s>", "s", "a"], "<s>as", [1, 3, 2]),
        (["<unk>", "\u0915", "\u095f", " "], "\u095f \u0915", [2, 3, 1]),  # a letter that NFC takes apart
        (["<unk>", "e", "\u0301"], "e\u0301", [1, 2]),
        (["<unk>", "e", "\u00e9"], "e\u0301", [2]),
    ],
)
def test_characters_are_read_as_the_vocabulary_spells_them(tokens, text, ids):
    words = Vocabulary(tokens)
    assert words.encode(text) == ids
    assert words.decode(ids) == "".join(tokens[at] for at in ids)


def test_a_model_that_looks_ahead_has_no_perplexity(tmp_path):
    net = Net(9, 9, last=False)
    net.gru = torch.nn.GRU(9, 8, batch_first=True, bidirectional=True)
    (tmp_path / "text.txt").write_text("abab")
    with pytest.raises(edge_gru.EdgeGruError, match="looking ahead"):
        edge_gru.perplexity(edge_gru.export(net, vocab=LETTERS), tmp_path / "text.txt")
