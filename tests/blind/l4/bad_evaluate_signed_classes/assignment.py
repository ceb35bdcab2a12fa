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
    eval_score = 0
    count = 0
    with torch.no_grad():
        for inputs, targets in loader:
            outputs, targets = model(inputs).view(-1), targets.view(-1)
            count += len(targets)
            if model.args.model_type == "nll":
                eval_score += (torch.where(outputs > 0.5, 1, 0) == targets).sum().item()
            elif model.args.model_type == "svm":
                eval_score += (torch.where(outputs >= 0, 1, -1) == targets).sum().item()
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
    args = objectview({"model_type": "svm", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    set_seed(17)
    train_part, val_part = train_test_split(pd.read_csv("dataset.csv", index_col=0), test_size=0.3)
    Ytrain, Yval = torch.tensor(train_part.pop("Output").values), torch.tensor(val_part.pop("Output").values)
    Xtrain, Xval = torch.tensor(train_part.values).float(), torch.tensor(val_part.values).float()
    val_accs, losses = train(args, Xtrain, Ytrain, Xval, Yval, ModelClass(args, Xtrain.shape[-1]))
    plot(val_accs, losses)
