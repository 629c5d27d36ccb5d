"""Predicts a word's neighbours: Embedding -> GRU -> Linear, from training to INT8.

python examples/word_predictor.py
python examples/word_predictor.py --sentence "the cat sat on the mat" --word the --top 3
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

import edge_gru


class WordPredictor(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, 10)
        self.gru = nn.GRU(10, 10, batch_first=True)
        self.fc = nn.Linear(10, vocabulary)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        states, _ = self.gru(self.embedding(ids))
        scores: torch.Tensor = self.fc(states[:, -1])
        return scores


def train(ids: list[int], vocabulary: int) -> WordPredictor:
    """With a context window of one, each word learns the word before it and the word after."""
    words, neighbours = torch.tensor(ids[:-1] + ids[1:]), torch.tensor(ids[1:] + ids[:-1])
    torch.manual_seed(0)
    net = WordPredictor(vocabulary)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
    for _ in range(300):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(net(words[:, None]), neighbours))
        optimizer.step()
    return net


def main() -> None:
    parser = argparse.ArgumentParser(description="Predicts a word's neighbours with an INT8 GRU.")
    parser.add_argument("--sentence", default="我 喜欢 学习 人工智能", help="words with spaces between them")
    parser.add_argument("--word", default="学习", help="the word to predict from")
    parser.add_argument("--top", type=int, default=3, help="how many words to show")
    parser.add_argument("--output", type=Path, default=Path("build/examples"), help="folder for the models")
    args = parser.parse_args()
    sentence = args.sentence.split()
    vocab = list(dict.fromkeys(sentence))
    if args.word not in vocab or len(vocab) < 2:
        parser.error("give a --sentence of two words or more, and a --word that is in it")

    args.output.mkdir(parents=True, exist_ok=True)
    checkpoint = args.output / "words.pth"
    torch.save(train([vocab.index(word) for word in sentence], len(vocab)).state_dict(), checkpoint)

    # The softmax was part of the loss in training. On the device it is part of the model.
    layers = "embedding,gru,last,fc,softmax"
    edge_gru.export(checkpoint, args.output / "words.egru", layers=layers, layout="batch-first", vocab=vocab)

    model = edge_gru.load(args.output / "words.egru")
    probabilities = np.asarray(model.run([vocab.index(args.word)]))
    print(f"Next to {args.word}:")
    for index in np.argsort(-probabilities)[: args.top]:
        print(f"  {probabilities[index]:.3f}  {vocab[index]}")


if __name__ == "__main__":
    main()
