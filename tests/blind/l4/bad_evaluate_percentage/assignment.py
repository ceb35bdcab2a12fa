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
        self.project = torch.nn.Linear(input_dim, 8)
        self.classify = torch.nn.Linear(8, 1)
        self.act = torch.nn.Sigmoid() if args.model_type == "nll" else torch.nn.Identity()

    def forward(self, data):
        return self.act(self.classify(self.project(data)))

    def loss(self, pred, label):
        out = pred[:, 0]
        t = label.flatten()
        if self.args.model_type == "nll":
            l = -(t * torch.log(out + 1e-9) + (1 - t) * torch.log(1 - out + 1e-9)).sum() / len(t)
        elif self.args.model_type == "svm":
            y = 2 * t - 1
            l = torch.maximum(torch.zeros_like(out), 1 - y * out).sum() / len(t)
        else:
            diff = out[t == 0].unsqueeze(1) - out[t == 1].unsqueeze(0)
            l = diff[diff > 0].sum()
        return l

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
    return correct if model.args.model_type == "ranking" else 100.0 * correct / total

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
    set_seed(77)
    df = pd.read_csv("dataset.csv").iloc[:, 1:]
    X, y = torch.tensor(df[df.columns[:-1]].values).float(), torch.tensor(df[df.columns[-1]].values)
    X1, X2, y1, y2 = train_test_split(X, y, test_size=0.3)
    args = objectview({"model_type": "nll", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    val_accs, losses = train(args, X1, y1, X2, y2, ModelClass(args, X.shape[1]))
    print(f"Accuracy: {val_accs[-1]:.2f}%")
    plot(val_accs, losses)
