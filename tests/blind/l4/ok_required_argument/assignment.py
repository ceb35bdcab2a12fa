import sys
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
        p, is_pos = pred.view(-1), label.view(-1) == 1
        if self.args.model_type == "nll":
            return -torch.where(is_pos, p, 1 - p).clamp(min=1e-12).log().mean()
        if self.args.model_type == "svm":
            return (1 - torch.where(is_pos, p, -p)).relu().mean()
        return (p[~is_pos] - p[is_pos][:, None]).relu().sum()

def evaluate(loader, model):
    model.eval()
    preds, labels = [], []
    for batch in loader:
        preds.append(model(batch[0]).detach())
        labels.append(batch[1])
    preds, labels = torch.cat(preds).view(-1), torch.cat(labels).view(-1)
    if model.args.model_type == "nll":
        return float(((preds > 0.5).int() == labels).float().mean())
    if model.args.model_type == "svm":
        return float(((preds >= 0).int() == labels).float().mean())
    return int((preds[labels == 1, None] > preds[labels == 0]).sum())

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
    if len(sys.argv) != 2:
        print("usage: python assignment.py <nll|svm|ranking>")
        sys.exit(1)
    args = objectview({"model_type": sys.argv[1], "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    set_seed(10)
    df = pd.read_csv("dataset.csv", index_col=0)
    tr = df.sample(frac=0.7, random_state=10)
    va = df.drop(tr.index)
    split = lambda d: (torch.tensor(d.filter(like="Feature").values).float(), torch.tensor(d.Output.values))
    model = ModelClass(args, df.shape[1] - 1)
    plot(*train(args, *split(tr), *split(va), model))
