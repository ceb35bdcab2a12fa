import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

import config
from data_io import load_split

class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.project = torch.nn.Linear(input_dim, 8)
        self.classify = torch.nn.Linear(8, 1)
        self.act = torch.nn.Sigmoid() if args.model_type == "nll" else torch.nn.Identity()

    def forward(self, data):
        return self.act(self.classify(self.project(data)))

    def loss(self, pred, label):
        y = label.view(-1, 1).type_as(pred)
        match self.args.model_type:
            case "nll":
                return torch.nn.functional.binary_cross_entropy(pred, y, reduction="mean")
            case "svm":
                return torch.relu(1 - pred * (y + y - 1)).sum()
            case "ranking":
                return (torch.relu(pred.T - pred) * (y @ (1 - y).T)).sum()

def evaluate(loader, model):
    model.eval()
    correct, total = 0, 0
    for data, label in loader:
        with torch.no_grad():
            pred = model(data).flatten()
        label = label.flatten()
        total += label.size(0)
        if model.args.model_type == "nll":
            correct += torch.eq(pred > 0.5, label == 1).sum().item()
        elif model.args.model_type == "svm":
            correct += torch.eq(pred >= 0, label == 1).sum().item()
        else:
            correct += torch.gt(pred[label == 1].reshape(-1, 1), pred[label == 0]).sum().item()
    return correct if model.args.model_type == "ranking" else correct / total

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

if __name__ == "__main__":
    set_seed(config.SEED)
    Xtrain, Ytrain, Xval, Yval = load_split(config.DATA_FILE, config.TRAIN_FRACTION)
    args = objectview(config.HPARAMS)
    model = ModelClass(args, Xtrain.size(1))
    plot(*train(args, Xtrain, Ytrain, Xval, Yval, model))
