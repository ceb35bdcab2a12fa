import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

def hinge(scores, targets):
    return torch.relu(1.0 - scores * (2.0 * targets - 1.0)).sum()

def cross_entropy(probs, targets):
    return torch.nn.functional.binary_cross_entropy(probs, targets)

def pairwise(scores, targets):
    return torch.relu(scores[targets == 0] - scores[targets == 1].unsqueeze(-1)).sum()

LOSSES = {"nll": cross_entropy, "svm": hinge, "ranking": pairwise}

class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.w = torch.nn.Parameter(0.05 * torch.randn(input_dim, 1))
        self.b = torch.nn.Parameter(torch.zeros(1))

    def forward(self, data):
        z = data @ self.w + self.b
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        return LOSSES[self.args.model_type](pred.reshape(-1), label.reshape(-1).type_as(pred))

def evaluate(loader, model):
    model.eval()
    kind = model.args.model_type
    per_batch = []
    for features, targets in loader:
        s = model(features).detach().numpy().ravel()
        t = targets.numpy().ravel()
        if kind == "ranking":
            per_batch.append(np.greater.outer(s[t == 1], s[t == 0]).sum())
        else:
            per_batch.append(np.mean((s > 0.5 if kind == "nll" else s >= 0) == t))
    return np.sum(per_batch) if kind == "ranking" else np.mean(per_batch)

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
