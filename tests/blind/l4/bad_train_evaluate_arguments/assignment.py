import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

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
        y = label.view(-1, 1).type_as(pred)
        match self.args.model_type:
            case "nll":
                return torch.nn.functional.binary_cross_entropy(pred, y, reduction="mean")
            case "svm":
                return torch.relu(1 - pred * (y + y - 1)).sum()
            case "ranking":
                return (torch.relu(pred.T - pred) * (y @ (1 - y).T)).sum()

def batch_score(kind, out, y):
    if kind == "ranking":
        return int((out[y == 1].view(-1, 1) > out[y == 0].view(1, -1)).sum())
    positive = out > 0.5 if kind == "nll" else out >= 0
    return (positive == (y == 1)).sum().item() / len(y)

def evaluate(loader, model):
    model.eval()
    kind = model.args.model_type
    with torch.no_grad():
        scores = [batch_score(kind, model(x).view(-1), y.view(-1)) for x, y in loader]
    return sum(scores) if kind == "ranking" else np.mean(scores)

def train(args, Xtrain, Ytrain, Xval, Yval, model):
    loaders = {"train": DataLoader(TensorDataset(Xtrain, Ytrain), args.batch_size, shuffle=True),
               "val": DataLoader(TensorDataset(Xval, Yval), args.batch_size)}
    opt = torch.optim.Adam(model.parameters(), args.lr, weight_decay=args.weight_decay)
    val_accs, losses = [], []
    for epoch in tqdm(range(args.epochs)):
        model.train()
        for feats, target in loaders["train"]:
            opt.zero_grad()
            loss = model.loss(model(feats), target)
            loss.backward()
            opt.step()
        losses.append(loss.item())
        val_accs.append(evaluate(model, loaders["val"]))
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
    data = pd.read_csv("dataset.csv", index_col=0)
    X, Y = torch.tensor(data.values[:, :-1]).float(), torch.tensor(data.values[:, -1]).long()
    Xtrain, Xval, Ytrain, Yval = train_test_split(X, Y, test_size=0.25)
    args = objectview({"model_type": "ranking", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    plot(*train(args, Xtrain, Ytrain, Xval, Yval, ModelClass(args, X.shape[1])))
