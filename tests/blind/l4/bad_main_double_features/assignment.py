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
        self.fc1 = torch.nn.Linear(input_dim, 32)
        self.fc2 = torch.nn.Linear(32, 1)

    def forward(self, data):
        x = self.fc2(torch.relu(self.fc1(data)))
        return torch.sigmoid(x) if self.args.model_type == "nll" else x

    def loss(self, pred, label):
        p, is_pos = pred.view(-1), label.view(-1) == 1
        if self.args.model_type == "nll":
            return -torch.where(is_pos, p, 1 - p).clamp(min=1e-12).log().mean()
        if self.args.model_type == "svm":
            return (1 - torch.where(is_pos, p, -p)).relu().mean()
        return (p[~is_pos] - p[is_pos][:, None]).relu().sum()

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
    values = pd.read_csv("dataset.csv").values
    x_train, x_val, y_train, y_val = train_test_split(values[:, 1:-1], values[:, -1], test_size=0.3, random_state=12)
    x_train, x_val = torch.from_numpy(x_train), torch.from_numpy(x_val)
    y_train, y_val = torch.from_numpy(y_train).long(), torch.from_numpy(y_val).long()
    args = objectview({"model_type": "nll", "batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005})
    set_seed(12)
    classifier = ModelClass(args, x_train.shape[1])
    plot(*train(args, x_train, y_train, x_val, y_val, classifier))
