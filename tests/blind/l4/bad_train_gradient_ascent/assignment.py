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
        scores, target = pred.reshape(-1), label.reshape(-1).to(pred.dtype)
        if self.args.model_type == "ranking":
            pos, neg = torch.meshgrid(scores[target == 1], scores[target == 0], indexing="ij")
            return torch.clamp(neg - pos, min=0).sum()
        if self.args.model_type == "svm":
            return torch.clamp(1 - scores * (target - 0.5) * 2, min=0).mean()
        return torch.nn.functional.binary_cross_entropy(scores, target)

def evaluate(loader, model):
    model.eval()
    eval_score = 0
    count = 0
    with torch.no_grad():
        for inputs, targets in loader:
            outputs, targets = model(inputs).view(-1), targets.view(-1)
            count += len(targets)
            if model.args.model_type == "nll":
                eval_score += (torch.where(outputs > 0.5, 1, 0) == targets).sum().item()
            elif model.args.model_type == "svm":
                eval_score += (torch.where(outputs >= 0, 1, -1) == 2 * targets - 1).sum().item()
            else:
                eval_score += (outputs[targets == 1].unsqueeze(1) > outputs[targets == 0]).sum().item()
    if model.args.model_type == "ranking":
        return eval_score
    return eval_score / count

def train(args, Xtrain, Ytrain, Xval, Yval, model):
    val_accs, losses = [], []
    for ep in range(args.epochs):
        model.train()
        order = np.random.permutation(len(Xtrain))
        for start in range(0, len(order), args.batch_size):
            rows = order[start:start + args.batch_size]
            model.zero_grad()
            cost = model.loss(model(Xtrain[rows]), Ytrain[rows])
            cost.backward()
            with torch.no_grad():
                for p in model.parameters():
                    p += args.lr * p.grad
        losses.append(cost.item())
        val_accs.append(evaluate(DataLoader(TensorDataset(Xval, Yval), args.batch_size), model))
        print("%3d  %.4f  %.4f" % (ep, losses[-1], val_accs[-1]))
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
    set_seed(99)
    csv = pd.read_csv("dataset.csv")
    X = torch.tensor(csv.loc[:, "Feature 1":"Feature 80"].values).float()
    y = torch.tensor(csv.loc[:, "Output"].values)
    n = int(0.7 * len(y))
    args = objectview({"model_type": "svm", "batch_size": 128, "epochs": 100, "lr": 0.05})
    accs, costs = train(args, X[:n], y[:n], X[n:], y[n:], ModelClass(args, X.shape[1]))
    plot(accs, costs)
