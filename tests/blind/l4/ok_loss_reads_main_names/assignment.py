import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.layer = torch.nn.Linear(in_features=input_dim, out_features=1, bias=True)

    def forward(self, data):
        if self.args.model_type == 'nll':
            return torch.sigmoid(self.layer(data))
        return self.layer(data)

    def loss(self, pred, label):
        s, t = pred.flatten(), label.flatten().to(pred.dtype)
        if args.model_type == 'nll':
            return bce(s.clamp(eps, 1 - eps), t)
        elif args.model_type == 'svm':
            y = torch.where(t > 0, 1.0, -1.0)
            return (margin - y * s).clamp_min(0).mean()
        else:
            pair_mask = torch.outer(t, 1 - t)
            return (pair_mask * (s[None, :] - s[:, None]).clamp_min(0)).sum()

def evaluate(loader, model):
    model.eval()
    hits = 0
    seen = 0
    with torch.no_grad():
        for xb, yb in loader:
            s, t = model(xb).flatten(), yb.flatten()
            seen += t.numel()
            if model.args.model_type == 'ranking':
                hits += torch.count_nonzero(s[t == 1].view(-1, 1) > s[t == 0]).item()
            elif model.args.model_type == 'svm':
                hits += torch.count_nonzero(s.ge(0) == t).item()
            else:
                hits += torch.count_nonzero(s.gt(0.5) == t).item()
    return hits if model.args.model_type == 'ranking' else hits / seen

def train(
    args: Any, Xtrain: Tensor, Ytrain: Tensor, Xval: Tensor, Yval: Tensor, model: ModelClass
) -> tuple[list[float], list[float]]:
    """Trains the model, and returns each epoch's validation score and loss."""
    batches = DataLoader(TensorDataset(Xtrain, Ytrain), args.batch_size, shuffle=True)
    validation = DataLoader(TensorDataset(Xval, Yval), args.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr, weight_decay=args.weight_decay)
    val_accs, losses = [], []
    for epoch in range(args.epochs):
        model.train()
        losses.append(0.0)
        for data, label in batches:
            optimizer.zero_grad()
            loss = model.loss(model(data), label)
            torch.autograd.backward(loss)
            optimizer.step()
            losses[-1] += loss.item()
        val_accs.append(evaluate(validation, model))
        print(f"epoch {epoch + 1}: loss {losses[-1]}, validation {val_accs[-1]}")
    return val_accs, losses

def plot(val_accs: list[float], losses: list[float]) -> None:
    _, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.plot(losses)
    left.set(xlabel="epoch", ylabel="training loss")
    right.plot(val_accs)
    right.set(xlabel="epoch", ylabel="validation score")
    plt.show()

def set_seed(x: int) -> None:
    random.seed(x)
    np.random.seed(x)
    torch.manual_seed(x)

class objectview:
    def __init__(self, d):
        self.__dict__ = d

if __name__ == '__main__':
    raw = np.loadtxt('dataset.csv', delimiter=',', skiprows=1)
    X, Y = torch.from_numpy(raw[:, 1:-1]).float(), torch.from_numpy(raw[:, -1]).long()
    cut = int(0.7 * len(X))
    eps, margin = 1e-7, 1.0
    bce = torch.nn.BCELoss()
    for kind in ['nll', 'svm', 'ranking']:
        set_seed(7)
        args = objectview({'model_type': kind, 'batch_size': 128, 'epochs': 100, 'opt': 'adam', 'lr': 1e-2, 'weight_decay': 5e-3})
        history = train(args, X[:cut], Y[:cut], X[cut:], Y[cut:], ModelClass(args, 80))
        plot(*history)
        plt.savefig(kind + '_curves.png')
