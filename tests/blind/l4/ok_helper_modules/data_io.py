import csv
import random

import torch


def load_split(path, fraction):
    with open(path, newline="") as f:
        rows = list(csv.reader(f))[1:]
    random.shuffle(rows)
    X = torch.tensor([[float(v) for v in r[1:-1]] for r in rows])
    y = torch.tensor([int(float(r[-1])) for r in rows])
    k = round(fraction * len(rows))
    return X[:k], y[:k], X[k:], y[k:]
