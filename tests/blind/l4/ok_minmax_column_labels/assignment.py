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
        layers = [torch.nn.Linear(input_dim, 1)]
        if args.model_type == "nll":
            layers.append(torch.nn.Sigmoid())
        self.model = torch.nn.Sequential(*layers)

    def forward(self, data):
        return self.model(data)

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

class Args:
    model_type = "nll"  # change to svm / ranking
    batch_size = 128
    epochs = 100
    opt = "adam"
    lr = 0.02
    weight_decay = 1e-4

if __name__ == "__main__":
    torch.manual_seed(4)
    dataset = pd.read_csv("dataset.csv", index_col=0).sample(frac=1, random_state=4).reset_index(drop=True)
    feats = dataset[[f"Feature {i}" for i in range(1, 81)]]
    feats = (feats - feats.min()) / (feats.max() - feats.min())
    X = torch.tensor(feats.values).float()
    Y = torch.tensor(dataset[["Output"]].values).float()
    n_val = len(X) * 3 // 10
    model = ModelClass(Args(), X.shape[1])
    val_accs, losses = train(args=Args(), Xtrain=X[n_val:], Ytrain=Y[n_val:], Xval=X[:n_val], Yval=Y[:n_val], model=model)
    plot(val_accs, losses)
