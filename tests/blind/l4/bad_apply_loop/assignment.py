import pandas as pd
import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)

    def forward(self, data):
        z = self.fc(data)
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, label = pred.reshape(-1), label.reshape(-1)
        if self.args.model_type == "nll":
            t = pd.Series(label.numpy()).apply(lambda v: 1.0 if v == 1 else 0.0)
            return F.binary_cross_entropy(pred, torch.tensor(t.to_numpy(), dtype=pred.dtype))
        if self.args.model_type == "svm":
            y = label.clone().apply_(lambda v: 1 if v == 1 else -1)
            return F.relu(1 - y * pred).mean()
        pos, neg = pred[label == 1], pred[label == 0]
        return F.relu(neg[None, :] - pos[:, None]).sum()


def evaluate(loader, model):
    model.eval()
    outs, labels = [], []
    with torch.no_grad():
        for data, label in loader:
            outs.append(model(data).reshape(-1).cpu())
            labels.append(label.reshape(-1).cpu())
    s, t = torch.cat(outs), torch.cat(labels)
    if model.args.model_type == "ranking":
        return (s[t == 1][:, None] > s[t == 0][None, :]).sum().item()
    guess = s > 0.5 if model.args.model_type == "nll" else s >= 0
    return (guess == (t == 1)).float().mean().item()
