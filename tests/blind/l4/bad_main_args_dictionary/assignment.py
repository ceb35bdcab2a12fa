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
        label = label.reshape(pred.shape).to(pred.dtype)
        if self.args.model_type == "nll":
            return torch.nn.BCELoss()(pred, label)
        elif self.args.model_type == "svm":
            return torch.mean(torch.relu(1 - (2 * label - 1) * pred))
        P, N = pred[label == 1], pred[label == 0]
        return torch.sum(torch.relu(N.view(1, -1) - P.view(-1, 1)))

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
    args = {
        "model_type": "ranking",
        "batch_size": 128,
        "epochs": 100,
        "opt": "adam",
        "lr": 0.01,
        "weight_decay": 0.005,
    }
    objectview(args)
    df = pd.read_csv("dataset.csv")
    cols = [c for c in df.columns if c.startswith("Feature")]
    tr, va = train_test_split(df, test_size=0.3, shuffle=True)
    model = ModelClass(args, len(cols))
    val_accs, losses = train(args, torch.tensor(tr[cols].values), torch.tensor(tr["Output"].values),
                             torch.tensor(va[cols].values), torch.tensor(va["Output"].values), model)
    plot(val_accs, losses)
