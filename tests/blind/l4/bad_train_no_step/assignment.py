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
        layers = [torch.nn.Linear(input_dim, 1)]
        if args.model_type == "nll":
            layers.append(torch.nn.Sigmoid())
        self.model = torch.nn.Sequential(*layers)

    def forward(self, data):
        return self.model(data)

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
    mode = model.args.model_type
    results = []
    for x, y in loader:
        s, y = model.forward(x).detach().cpu().numpy()[:, 0], y.numpy().reshape(-1)
        if mode == "ranking":
            results.append((np.subtract.outer(s[y == 1], s[y == 0]) > 0).sum())
        else:
            y_hat = np.where(s > 0.5 if mode == "nll" else s >= 0, 1, 0)
            results.append((y_hat == y).mean())
    return sum(results) if mode == "ranking" else sum(results) / len(results)

def train(args, Xtrain, Ytrain, Xval, Yval, model):
    train_loader = DataLoader(TensorDataset(Xtrain, Ytrain), batch_size=args.batch_size, shuffle=True)
    val_loader = DataLoader(TensorDataset(Xval, Yval), batch_size=args.batch_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr, weight_decay=args.weight_decay)
    val_accs, losses = [], []
    for epoch in range(args.epochs):
        model.train()
        total_loss = 0
        for x, y in train_loader:
            optimizer.zero_grad()
            loss = model.loss(model(x), y)
            loss.backward()
            optimizer.step
            total_loss += loss.item()
        losses.append(total_loss)
        val_accs.append(evaluate(val_loader, model))
        print("Epoch", epoch, "Loss", total_loss, "Val", val_accs[-1])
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
    set_seed(2)
    d = torch.tensor(pd.read_csv("dataset.csv").values, dtype=torch.float32)
    tr, va = train_test_split(d, test_size=0.3)
    args = objectview({"model_type": "nll", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    model = ModelClass(args, 80)
    plot(*train(args, tr[:, 1:81], tr[:, 81].long(), va[:, 1:81], va[:, 81].long(), model))
