import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
from collections import namedtuple

class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc1 = torch.nn.Linear(input_dim, 32)
        self.fc2 = torch.nn.Linear(32, 1)

    def forward(self, data):
        x = self.fc2(torch.relu(self.fc1(data)))
        return torch.sigmoid(x) if self.args.model_type == "nll" else x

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

def set_seed(x: int) -> None:
    random.seed(x)
    np.random.seed(x)
    torch.manual_seed(x)

Params = namedtuple("Params", "model_type batch_size epochs opt lr weight_decay")

if __name__ == "__main__":
    set_seed(8)
    args = Params("nll", 128, epochs=100, opt="adam", lr=0.005, weight_decay=0.005)
    arr = np.genfromtxt("dataset.csv", delimiter=",", skip_header=1, dtype=np.float32)
    full = TensorDataset(torch.tensor(arr[:, 1:-1]), torch.tensor(arr[:, -1]).long())
    train_set, val_set = torch.utils.data.random_split(full, [0.7, 0.3])
    val_loader = DataLoader(val_set, batch_size=args.batch_size)
    model = ModelClass(args, arr.shape[1] - 2)
    opt = torch.optim.AdamW(model.parameters(), lr=args.lr, weight_decay=args.weight_decay)
    best, best_epoch = 0, 0
    for epoch in range(args.epochs):
        model.train()
        for xb, yb in DataLoader(train_set, batch_size=args.batch_size, shuffle=True):
            opt.zero_grad()
            model.loss(model(xb), yb).backward()
            opt.step()
        acc = evaluate(val_loader, model)
        if acc > best:
            best, best_epoch = acc, epoch
            torch.save(model.state_dict(), "best.pth")
        elif epoch - best_epoch >= 4:
            break
    model.load_state_dict(torch.load("best.pth"))
    print("stopped at", epoch, "accuracy", evaluate(val_loader, model))
