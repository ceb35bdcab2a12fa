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
        super(ModelClass, self).__init__()
        self.args = args
        self.linear1 = torch.nn.Linear(input_dim, 1)
        self.sigmoid = torch.nn.Sigmoid()

    def forward(self, data):
        pred = self.linear1(data)
        if self.args.model_type == "nll":
            pred = self.sigmoid(pred)
        return pred

    def loss(self, pred, label):
        p, is_pos = pred.view(-1), label.view(-1) == 1
        if self.args.model_type == "nll":
            return -torch.where(is_pos, p, 1 - p).clamp(min=1e-12).log().mean()
        if self.args.model_type == "svm":
            return (1 - torch.where(is_pos, p, -p)).relu().mean()
        negatives = p[~is_pos]
        total = 0 * p.sum()
        for score in p[is_pos]:
            total = total + (negatives - score).relu().sum()
        return total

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
    set_seed(31)
    ds = pd.read_csv("dataset.csv", header=0, index_col=0)
    xs, ys = torch.tensor(ds.iloc[:, :80].values).float(), torch.tensor(ds.iloc[:, 80].values)
    xt, xv, yt, yv = train_test_split(xs, ys, test_size=0.3)
    args = objectview({"model_type": "ranking", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    plot(*train(args, xt, yt, xv, yv, ModelClass(args, 80)))
