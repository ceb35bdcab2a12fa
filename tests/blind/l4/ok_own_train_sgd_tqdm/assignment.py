import os
from dataclasses import dataclass

import matplotlib
matplotlib.use("Agg")
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from tqdm import trange

@dataclass
class Config:
    model_type: str = "svm"
    batch_size: int = 64
    epochs: int = 100
    lr: float = 0.02
    weight_decay: float = 0.005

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
        label = label.reshape(pred.shape).to(pred.dtype)
        if self.args.model_type == "nll":
            return torch.nn.BCELoss()(pred, label)
        elif self.args.model_type == "svm":
            return torch.mean(torch.relu(1 - (2 * label - 1) * pred))
        P, N = pred[label == 1], pred[label == 0]
        return torch.sum(torch.relu(N.view(1, -1) - P.view(-1, 1)))

def evaluate(loader, model):
    model.eval()
    mode = model.args.model_type
    results = []
    for x, y in loader:
        s, y = model.forward(x).detach().cpu().numpy()[:, 0], y.numpy().reshape(-1)
        if mode == "ranking":
            results.append((np.subtract.outer(s[y == 1], s[y == 0]) > 0).sum())
        else:
            y_hat = np.where(s > 0.5 if mode == "nll" else s >= 0, 1, 0)
            results.append((y_hat == y).mean())
    return sum(results) if mode == "ranking" else sum(results) / len(results)

def train(args, Xtrain, Ytrain, Xval, Yval, model):
    sgd = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9, weight_decay=args.weight_decay)
    schedule = torch.optim.lr_scheduler.StepLR(sgd, step_size=25, gamma=0.5)
    val_accs, losses = [], []
    bar = trange(args.epochs, desc=args.model_type)
    for _ in bar:
        model.train()
        running = 0.0
        for idx in torch.randperm(len(Xtrain)).split(args.batch_size):
            batch_loss = model.loss(model(Xtrain[idx]), Ytrain[idx])
            batch_loss.backward()
            sgd.step()
            sgd.zero_grad()
            running += batch_loss.item()
        schedule.step()
        losses.append(running)
        val_accs.append(evaluate([(Xval, Yval)], model))
        bar.set_postfix(loss=running, val=val_accs[-1])
    return val_accs, losses

def plot(val_accs, losses):
    fig, axes = plt.subplots(2, sharex=True)
    axes[0].plot(losses)
    axes[1].plot(val_accs)
    os.makedirs("figures", exist_ok=True)
    fig.savefig("figures/curves.png", dpi=120)

if __name__ == "__main__":
    torch.manual_seed(0)
    table = pd.read_csv("dataset.csv").to_numpy()[:, 1:]
    table = np.random.default_rng(0).permutation(table)
    top, bottom = (torch.tensor(t, dtype=torch.float32) for t in np.split(table, [int(len(table) * 0.8)]))
    cfg = Config()
    clf = ModelClass(cfg, top.shape[1] - 1)
    accs, losses = train(cfg, top[:, :-1], top[:, -1].long(), bottom[:, :-1], bottom[:, -1].long(), clf)
    plot(accs, losses)
    print("final:", accs[-1])
