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
    path = r"C:\Users\Ananya\Desktop\sem5\Lab 4\dataset.csv"
    frame = pd.read_csv(path)
    X = torch.tensor(frame.iloc[:, 1:81].values, dtype=torch.float)
    Y = torch.tensor(frame.iloc[:, 81].values)
    Xtrain, Xval, Ytrain, Yval = train_test_split(X, Y, test_size=0.3, random_state=3)
    args = objectview({"model_type": "ranking", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    set_seed(3)
    val_accs, losses = train(args, Xtrain, Ytrain, Xval, Yval, ModelClass(args, 80))
    plot(val_accs, losses)
