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
        self.weights = torch.nn.Parameter(torch.empty(input_dim, 1).uniform_(-0.1, 0.1))
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def forward(self, data):
        z = torch.matmul(data, self.weights) + self.bias
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        p, is_pos = pred.view(-1), label.view(-1) == 1
        if self.args.model_type == "nll":
            return -torch.where(is_pos, p, 1 - p).clamp(min=1e-12).log().mean()
        if self.args.model_type == "svm":
            return (1 - torch.where(is_pos, p, -p)).relu().mean()
        return (p[~is_pos] - p[is_pos][:, None]).relu().sum()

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
    set_seed(6)
    table = pd.read_csv("dataset.csv", index_col=0).to_numpy()
    # 8 columns: 7 inputs and then the class
    inputs = torch.tensor(table[:, :7], dtype=torch.float32)
    classes = torch.tensor(table[:, 7] > 0).long()
    Xtrain, Xval, Ytrain, Yval = train_test_split(inputs, classes, test_size=0.3)
    args = objectview({"model_type": "svm", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    model = ModelClass(args, inputs.shape[1])
    val_accs, losses = train(args, Xtrain, Ytrain, Xval, Yval, model)
    plot(val_accs, losses)
