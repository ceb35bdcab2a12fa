import argparse
import random
from typing import Any
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset
from sklearn.preprocessing import StandardScaler

class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.hidden = torch.nn.Linear(input_dim, 16)
        self.drop = torch.nn.Dropout(0.1)
        self.out = torch.nn.Linear(16, 1)

    def forward(self, data):
        h = self.drop(torch.nn.functional.leaky_relu(self.hidden(data)))
        if self.args.model_type == "nll":
            return self.out(h).sigmoid()
        return self.out(h)

    def loss(self, pred, label):
        scores, target = pred.reshape(-1), label.reshape(-1).to(pred.dtype)
        if self.args.model_type == "ranking":
            pos, neg = torch.meshgrid(scores[target == 1], scores[target == 0], indexing="ij")
            return torch.clamp(neg - pos, min=0).sum()
        if self.args.model_type == "svm":
            return torch.clamp(1 - scores * (target - 0.5) * 2, min=0).mean()
        return torch.nn.functional.binary_cross_entropy(scores, target)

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

def main():
    parser = argparse.ArgumentParser(description="Lab 4 classifier")
    parser.add_argument("--data", default="dataset.csv")
    parser.add_argument("--model_type", choices=["nll", "svm", "ranking"], default="nll")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--batch_size", type=int, default=128)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--weight_decay", type=float, default=0.005)
    args = parser.parse_args()
    torch.manual_seed(5)
    df = pd.read_csv(args.data, index_col=0)
    a, b, ya, yb = train_test_split(df.drop("Output", axis=1), df["Output"], test_size=0.3, stratify=df["Output"])
    scaler = StandardScaler().fit(a)
    a, b = (torch.tensor(scaler.transform(part), dtype=torch.float32) for part in (a, b))
    model = ModelClass(args, a.shape[1])
    val_accs, losses = train(args, a, torch.tensor(ya.values), b, torch.tensor(yb.values), model)
    torch.save(model.state_dict(), f"model_{args.model_type}.pt")
    plot(val_accs, losses)
    return 0

if __name__ == "__main__":
    raise SystemExit(main())
