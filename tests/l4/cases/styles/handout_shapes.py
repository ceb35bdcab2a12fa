# pred and label are both BATCH_SIZE x 1, as the handout says
import torch
from torch import nn


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        nn.Module.__init__(self)
        self.args = args
        self.layer1 = nn.Linear(input_dim, 1)

    def forward(self, data):
        score = self.layer1(data)
        return score.sigmoid() if self.args.model_type == "nll" else score

    def loss(self, pred, label):
        if self.args.model_type == "nll":
            p = pred.clamp(1e-6, 1 - 1e-6)
            return -(label * p.log() + (1 - label) * (1 - p).log()).mean()
        if self.args.model_type == "svm":
            slack = 1 - (label * 2 - 1) * pred
            return slack[slack > 0].sum() / pred.size(0)
        mask = label * (1 - label).T  # row is positive and column is negative
        return (mask * (pred.T - pred).clamp(min=0)).sum()


def evaluate(loader, model):
    hits = 0
    for features, label in loader:
        pred = model(features).detach()
        if model.args.model_type == "ranking":
            hits += int(((pred > pred.T) & (label > label.T)).sum())
        else:
            guess = pred > 0.5 if model.args.model_type == "nll" else pred >= 0
            hits += int((guess.int() == label).sum())
    return hits if model.args.model_type == "ranking" else hits / len(loader.dataset)
