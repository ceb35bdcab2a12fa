import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.utils.parametrizations import weight_norm

activations = {}


def record(module, inputs, output):
    activations["hidden"] = output.detach()


def squash(module, inputs, output):
    return output.sigmoid()


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.hidden = weight_norm(nn.Linear(input_dim, 16))
        self.norm = nn.BatchNorm1d(16)
        self.out = nn.Linear(16, 1)
        self.hidden.register_forward_hook(record)
        if args.model_type == "nll":
            self.out.register_forward_hook(squash)

    def forward(self, data):
        return self.out(F.silu(self.norm(self.hidden(data))))

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).to(pred)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return F.relu(1 - (2 * t - 1) * pred).mean()
        pos, neg = pred[t == 1], pred[t == 0]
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
