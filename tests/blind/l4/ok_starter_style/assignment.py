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
        # TODO
        self.fc = torch.nn.Linear(input_dim, 1)
        # Your code ends here

    def forward(self, data):
        out = self.fc(data)
        if self.args.model_type == 'nll':
            out = torch.sigmoid(out)
        return out

    def loss(self, pred, label):
        pred = pred.squeeze(1)
        if self.args.model_type == 'nll':
            loss = -torch.mean(label * torch.log(pred + 1e-10) + (1 - label) * torch.log(1 - pred + 1e-10))
        elif self.args.model_type == 'svm':
            loss = torch.mean(torch.clamp(1 - (2 * label - 1) * pred, min=0))
        elif self.args.model_type == 'ranking':
            loss = torch.clamp(pred[label == 0].unsqueeze(0) - pred[label == 1].unsqueeze(1), min=0).sum()
        return loss

def evaluate(loader, model):
    model.eval()
    score, n = 0, 0
    for data, label in loader:
        pred = model(data).squeeze(1)
        n += len(label)
        if model.args.model_type == 'nll':
            score += ((pred > 0.5).long() == label).sum().item()
        elif model.args.model_type == 'svm':
            score += ((pred >= 0).long() == label).sum().item()
        else:
            score += (pred[label == 1].unsqueeze(1) > pred[label == 0].unsqueeze(0)).sum().item()
    return score if model.args.model_type == 'ranking' else score / n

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

if __name__ == '__main__':
    df = pd.read_csv('dataset.csv', index_col=0)
    train_df, val_df = train_test_split(df, test_size=0.3)
    Xtrain, Ytrain = torch.Tensor(train_df.values[:, :-1]), torch.tensor(train_df['Output'].values)
    Xval, Yval = torch.Tensor(val_df.values[:, :-1]), torch.tensor(val_df['Output'].values)
    for args in [{'model_type': 'nll', 'batch_size': 128, 'epochs': 100, 'opt': 'adam', 'weight_decay': 5e-3, 'lr': 0.01}]:
        args = objectview(args)
        set_seed(1)
        model = ModelClass(args, Xtrain.shape[1])
        val_accs, losses = train(args, Xtrain, Ytrain, Xval, Yval, model)
        plot(val_accs, losses)
