import torch
import torch.nn as nn
import torch.nn.functional as F


@torch.jit.script
def hinge(s: torch.Tensor, t: torch.Tensor, margin: float = 1.0) -> torch.Tensor:
    return torch.relu(margin - (2 * t - 1) * s).mean()


@torch.jit.script
def misordered(s, t):
    # type: (Tensor, Tensor) -> Tensor
    return torch.relu(s[t == 0].unsqueeze(0) - s[t == 1].unsqueeze(1)).sum()


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        net = nn.Sequential(nn.Linear(input_dim, 8), nn.ELU(), nn.Linear(8, 1))
        self.fc = torch.jit.trace(net, torch.zeros(2, input_dim))

    def forward(self, data):
        z = self.fc(data)
        return torch.sigmoid(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        s, t = pred.reshape(-1), label.reshape(-1).to(pred.dtype)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(s, t)
        return hinge(s, t) if self.args.model_type == "svm" else misordered(s, t)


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
