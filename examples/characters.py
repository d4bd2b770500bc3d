"""A character-level transformer that learns to write sums, such as `7+5=12;`."""

import random

import torch
from torch import nn

ALPHABET, CONTEXT = "0123456789+=;", 16


class Windows(torch.utils.data.Dataset):
    """Each stretch of a text, and as the target the same stretch one character on."""

    def __init__(self, sums):
        pairs = ((random.randrange(10), random.randrange(10)) for _ in range(sums))
        self.ids = encoded("".join(f"{a}+{b}={a + b};" for a, b in pairs))

    def __len__(self):
        return len(self.ids) - CONTEXT

    def __getitem__(self, i):
        return self.ids[i : i + CONTEXT], self.ids[i + 1 : i + CONTEXT + 1]


def encoded(text):
    return torch.tensor([ALPHABET.index(character) for character in text])


def splits(sums=5000):
    return {"train": Windows(sums), "val": Windows(sums // 25)}


class Transformer(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.characters = nn.Embedding(len(ALPHABET), width)
        self.places = nn.Embedding(CONTEXT, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, ids):
        length = ids.shape[1]
        future = nn.Transformer.generate_square_subsequent_mask(length, ids.device)
        x = self.characters(ids) + self.places.weight[:length]
        return self.head(self.layers(x, future, is_causal=True))


def log_sample(model, writer, step):
    ids = encoded(";").to(model.head.weight.device)
    for _ in range(40):
        chances = model(ids[None, -CONTEXT:])[0, -1].softmax(0)
        ids = torch.cat([ids, chances.multinomial(1)])
    writer.add_text("sample", "".join(ALPHABET[i] for i in ids), step)
