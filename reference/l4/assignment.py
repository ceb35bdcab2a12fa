"""Lab 4: classification with PyTorch. Write your code in the parts marked TODO, and change nothing else."""

import random
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset


class ModelClass(torch.nn.Module):
    def __init__(self, args: Any, input_dim: int) -> None:
        """`args.model_type` is "nll", "svm" or "ranking"."""
        super().__init__()
        self.args = args
        # TODO: define the layers.
        self.linear = torch.nn.Linear(input_dim, 1)
        # Your code ends here.

    def forward(self, data: Tensor) -> Tensor:
        """From BATCH_SIZE x input_dim features to BATCH_SIZE x 1 predictions."""
        # TODO: return probabilities for "nll", and raw scores for "svm" and "ranking".
        score: Tensor = self.linear(data)
        return torch.sigmoid(score) if self.args.model_type == "nll" else score
        # Your code ends here.

    def loss(self, pred: Tensor, label: Tensor) -> Tensor:
        """One number, from what `forward` returned and labels that are 0 or 1.

        The "nll" loss is a mean over the batch, and the "ranking" loss is a sum over its pairs.
        """
        # TODO: return the loss of `self.args.model_type`. Use no loops.
        pred, label = pred.reshape(-1), label.reshape(-1)
        if self.args.model_type == "nll":
            return -(label * torch.log(pred) + (1 - label) * torch.log(1 - pred)).mean()
        if self.args.model_type == "svm":
            sign = 2 * label - 1
            return torch.relu(1 - sign * pred).mean()
        positive, negative = pred[label == 1], pred[label == 0]
        return torch.relu(negative - positive[:, None]).sum()
        # Your code ends here.


def evaluate(loader: Iterable[tuple[Tensor, Tensor]], model: ModelClass) -> float:
    """Scores the model on every batch of the loader."""
    model.eval()
    # TODO: return the accuracy for "nll" and "svm", and the number of rightly ordered pairs for "ranking".
    model_type = model.args.model_type
    correct = total = 0
    with torch.no_grad():
        for data, label in loader:
            pred, label = model(data).reshape(-1), label.reshape(-1)
            if model_type == "nll":
                right = (pred > 0.5) == label
            elif model_type == "svm":
                right = (pred >= 0) == label
            else:
                right = pred[label == 1][:, None] > pred[label == 0]
            correct += int(right.sum())
            total += len(label)
    return correct if model_type == "ranking" else correct / total
    # Your code ends here.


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
    """A dictionary's entries as attributes."""

    def __init__(self, d: dict[str, Any]) -> None:
        self.__dict__ = d


if __name__ == "__main__":
    table = pd.read_csv("dataset.csv", index_col=0)
    features = torch.tensor(table.drop(columns="Output").to_numpy(), dtype=torch.float32)
    labels = torch.tensor(table["Output"].to_numpy(), dtype=torch.int64)
    Xtrain, Xval, Ytrain, Yval = train_test_split(features, labels, test_size=0.3, random_state=0)
    settings = {"batch_size": 128, "epochs": 100, "opt": "adam", "lr": 0.01, "weight_decay": 0.005}
    for name in "nll", "svm", "ranking":
        set_seed(0)
        args = objectview({"model_type": name, **settings})
        plot(*train(args, Xtrain, Ytrain, Xval, Yval, ModelClass(args, features.shape[1])))
