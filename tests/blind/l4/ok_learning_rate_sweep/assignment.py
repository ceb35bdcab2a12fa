import json
from types import SimpleNamespace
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
        torch.nn.Module.__init__(self)
        self.args, self.input_dim = args, input_dim
        self.scorer = torch.nn.Linear(self.input_dim, 1)
        torch.nn.init.xavier_uniform_(self.scorer.weight)

    def forward(self, data):
        score = self.scorer(data.float())
        if self.args.model_type in ("svm", "ranking"):
            return score
        return torch.sigmoid(score)

    def loss(self, pred, label):
        p, is_pos = pred.view(-1), label.view(-1) == 1
        if self.args.model_type == "nll":
            return -torch.where(is_pos, p, 1 - p).clamp(min=1e-12).log().mean()
        if self.args.model_type == "svm":
            return (1 - torch.where(is_pos, p, -p)).relu().mean()
        return (p[~is_pos] - p[is_pos][:, None]).relu().sum()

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

def run(lr, n_epochs):
    set_seed(11)
    hp = SimpleNamespace(model_type="nll", batch_size=128, epochs=n_epochs, opt="adam", lr=lr, weight_decay=0.005)
    return train(hp, X[mask], y[mask], X[~mask], y[~mask], ModelClass(hp, X.shape[1]))

if __name__ == "__main__":
    df = pd.read_csv("dataset.csv", usecols=lambda c: not c.startswith("Unnamed"))
    X = torch.tensor(df.iloc[:, :-1].to_numpy(dtype=np.float32))
    y = torch.tensor(df.iloc[:, -1].to_numpy())
    mask = torch.from_numpy(np.random.RandomState(11).rand(len(df)) < 0.7)
    # short runs to choose the learning rate
    sweep = {lr: run(lr, 5)[0][-1] for lr in (1e-5, 1e-3, 1e-2)}
    best_lr = max(sweep, key=sweep.get)
    val_accs, losses = run(best_lr, n_epochs=100)
    with open("results.json", "w") as f:
        json.dump({"lr": best_lr, "accuracy": float(val_accs[-1])}, f)
    plot(val_accs, losses)
