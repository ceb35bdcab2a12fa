import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
import torch.nn as nn
import torch.nn.functional as F

class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.net = nn.Sequential(nn.Linear(input_dim, hidden_units), nn.ReLU(), nn.Linear(hidden_units, 1)).to(device)

    def forward(self, data):
        z = self.net(data.to(device))
        return z.sigmoid() if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        t = label.view(-1, 1).float()
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return F.relu(1 - pred * (t * 2 - 1)).mean()
        return F.relu(pred[t == 0][:, None] - pred[t == 1][None, :]).sum()

@torch.no_grad()
def evaluate(loader, model):
    model.eval()
    outs, ys = zip(*[(model(x).view(-1), y.view(-1)) for x, y in loader])
    out, y = torch.cat(outs), torch.cat(ys)
    if model.args.model_type == "ranking":
        return (out[y == 1][:, None] > out[y == 0][None, :]).sum().item()
    guess = out > 0.5 if model.args.model_type == "nll" else out >= 0
    return (guess == y.bool()).float().mean().item()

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
    set_seed(42)
    device = torch.device("cpu")
    data = pd.read_csv("./dataset.csv").drop(columns=["Unnamed: 0"])
    y = torch.LongTensor(data.pop("Output").tolist())
    X = torch.FloatTensor(data.values.copy())
    hidden_units = X.shape[1] // 4
    X_tr, X_va, y_tr, y_va = train_test_split(X, y, train_size=0.7, random_state=42)
    args = objectview(dict(model_type="svm", batch_size=128, epochs=100, opt="adam", lr=0.01, weight_decay=0.005))
    net = ModelClass(args, X.shape[1])
    accs, losses = train(args, X_tr, y_tr, X_va, y_va, net)
    print("best validation accuracy", max(accs))
    plot(accs, losses)
