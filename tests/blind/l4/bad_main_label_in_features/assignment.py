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
        out = pred[:, 0]
        t = label.flatten()
        if self.args.model_type == "nll":
            l = -(t * torch.log(out + 1e-9) + (1 - t) * torch.log(1 - out + 1e-9)).sum() / len(t)
        elif self.args.model_type == "svm":
            y = 2 * t - 1
            l = torch.maximum(torch.zeros_like(out), 1 - y * out).sum() / len(t)
        else:
            diff = out[t == 0].unsqueeze(1) - out[t == 1].unsqueeze(0)
            l = diff[diff > 0].sum()
        return l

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
    set_seed(21)
    df = pd.read_csv("dataset.csv", index_col=0)
    target = df["Output"]
    df.drop(columns=["Output"])
    df = (df - df.mean()) / df.std()
    parts = train_test_split(df.values, target.values, test_size=0.3)
    Xtrain, Xval, Ytrain, Yval = map(torch.tensor, parts)
    args = objectview({"model_type": "svm", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    model = ModelClass(args, Xtrain.shape[1])
    val_accs, losses = train(args, Xtrain, Ytrain, Xval, Yval, model)
    print("Maximum accuracy: {0}".format(max(val_accs)))
    plot(val_accs, losses)
