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
        label = label.reshape(pred.shape).to(pred.dtype)
        if self.args.model_type == "nll":
            return torch.nn.BCELoss()(pred, label)
        elif self.args.model_type == "svm":
            return torch.mean(torch.relu(1 - (2 * label - 1) * pred))
        P, N = pred[label == 1], pred[label == 0]
        return torch.sum(torch.relu(N.view(1, -1) - P.view(-1, 1)))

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
    set_seed(0)
    df = pd.read_csv("dataset.csv")
    X = df.iloc[:, 1:-1].to_numpy(dtype="float32", copy=True)
    Y = df.iloc[:, -1].to_numpy(copy=True)
    np.random.shuffle(X)
    np.random.shuffle(Y)
    X, Y = torch.from_numpy(X), torch.from_numpy(Y)
    k = int(len(X) * 0.7)
    args = objectview({"model_type": "nll", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    model = ModelClass(args, X.shape[1])
    val_accs, losses = train(args, X[:k], Y[:k], X[k:], Y[k:], model)
    plot(val_accs, losses)
