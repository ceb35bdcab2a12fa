import torch
import torch.nn as nn
import torch.nn.functional as F


class Ramp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x > 0)
        return x.clamp(min=0)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Logistic(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        p = torch.special.expit(z)
        ctx.save_for_backward(p)
        return p

    @staticmethod
    def backward(ctx, grad):
        (p,) = ctx.saved_tensors
        return grad * p * (1 - p)


assert torch.autograd.gradcheck(Logistic.apply, torch.randn(3, dtype=torch.double, requires_grad=True))


class ModelClass(nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = nn.Linear(input_dim, 1)

    def forward(self, data):
        z = self.fc(data)
        return Logistic.apply(z) if self.args.model_type == "nll" else z

    def loss(self, pred, label):
        pred, t = pred.reshape(-1), label.reshape(-1).to(pred)
        if self.args.model_type == "nll":
            return F.binary_cross_entropy(pred, t)
        if self.args.model_type == "svm":
            return Ramp.apply(1 - (2 * t - 1) * pred).mean()
        pos, neg = pred[t == 1], pred[t == 0]
        return Ramp.apply(neg[None, :] - pos[:, None]).sum()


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
