import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.func import functional_call, vmap


def one_hinge(s, t):
    return torch.relu(1 - (2 * t - 1) * s)


def one_row(s_i, t_i, s, t):
    """What example i, if positive, owes to all the negatives."""
    return t_i * ((1 - t) * torch.relu(s - s_i)).sum()


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)

    def forward(self, data):
        z = functional_call(self.fc, dict(self.fc.named_parameters()), (data,))
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        s, t = pred.reshape(-1), label.reshape(-1).to(pred.dtype)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(s, t)
        if self.args.model_type == "svm":
            return vmap(one_hinge)(s, t).mean()
        return vmap(one_row, in_dims=(0, 0, None, None))(s, t, s, t).sum()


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
