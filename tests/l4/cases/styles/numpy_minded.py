import numpy as np
import torch
from sklearn.metrics import accuracy_score

EPS = 1e-7


class ModelClass(torch.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.fc = torch.nn.Linear(in_features=input_dim, out_features=1, bias=True)

    def forward(self, data):
        z = self.fc(data.float())
        if self.args.model_type == "nll":
            return 1 / (1 + torch.exp(-z))
        return z

    def loss(self, pred, label):
        s = pred[:, 0]
        t = label.flatten()
        if self.args.model_type == "nll":
            likelihood = torch.where(t == 1, s, 1 - s)
            return -torch.log(likelihood + EPS).sum() / t.shape[0]
        if self.args.model_type == "svm":
            signs = torch.where(t == 1, 1.0, -1.0)
            return torch.maximum(torch.zeros_like(s), 1 - signs * s).sum()
        P, N = torch.meshgrid(s[torch.where(t == 1)], s[torch.where(t == 0)], indexing="ij")
        return torch.where(N > P, N - P, torch.zeros_like(P)).sum()


def evaluate(loader, model):
    scores, truth = [], []
    for X, Y in loader:
        scores.append(model.forward(X).detach().cpu().numpy().ravel())
        truth.append(Y.numpy().ravel())
    scores = np.concatenate(scores)
    truth = np.concatenate(truth).astype(int)
    kind = model.args.model_type
    if kind == "nll":
        return accuracy_score(truth, np.where(scores > 0.5, 1, 0))
    if kind == "svm":
        return np.mean(np.where(scores >= 0, 1, -1) == 2 * truth - 1)
    return np.sum(np.subtract.outer(scores[truth == 1], scores[truth == 0]) > 0)
