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
        scores, target = pred.reshape(-1), label.reshape(-1).to(pred.dtype)
        if self.args.model_type == "ranking":
            pos, neg = torch.meshgrid(scores[target == 1], scores[target == 0], indexing="ij")
            return torch.clamp(neg - pos, min=0).sum()
        if self.args.model_type == "svm":
            return torch.clamp(1 - scores * (target - 0.5) * 2, min=0).mean()
        return torch.nn.functional.binary_cross_entropy(scores, target)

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

class objectview:
    def __init__(self, d):
        self.__dict__ = d

def read_data(filename):
    frame = pd.read_csv(filename, index_col=0)
    return torch.tensor(frame.iloc[:, :-1].values).float(), torch.tensor(frame.iloc[:, -1].values)

def main():
    features, labels = read_data("dataset.csv")
    Xtrain, Ytrain, Xval, Yval = train_test_split(features, labels, test_size=0.3)
    for loss_name in ["nll", "svm", "ranking"]:
        args = objectview({"model_type": loss_name, "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
        plot(*train(args, Xtrain, Ytrain, Xval, Yval, ModelClass(args, features.shape[1])))

if __name__ == "__main__":
    main()
