import torch
import torch.nn as nn
import torch.nn.functional as F

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class ModelClass(nn.Module):
    """A small MLP shared by the three model types."""

    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.body = nn.Sequential(nn.Linear(input_dim, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3))
        self.head = nn.Linear(16, 1)
        self.squash = nn.Sigmoid() if args.model_type == "nll" else nn.Identity()
        self.bce = nn.BCELoss()
        self.to(device)

    def forward(self, x):
        h = self.body(x.to(device))
        return self.squash(self.head(h))

    def nll_loss(self, output, target):
        return self.bce(output, target)

    def svm_loss(self, output, target):
        return F.margin_ranking_loss(output, torch.zeros_like(output), 2 * target - 1, margin=1.0)

    def ranking_loss(self, output, target):
        pairs = torch.cartesian_prod(output[target > 0.5], output[target < 0.5])
        return F.margin_ranking_loss(pairs[:, 0], pairs[:, 1], torch.ones(len(pairs)), reduction="sum")

    def loss(self, output, target):
        fn = getattr(self, self.args.model_type + "_loss")
        return fn(output.reshape(-1), target.to(device).reshape(-1).float())

    def predict(self, x):
        if self.args.model_type == "nll":
            return self(x).gt(0.5).long()
        return self(x).ge(0).long()


@torch.no_grad()
def evaluate(dl, net):
    net.eval()
    results = []
    for batch in dl:
        x, y = batch[0].to(device), batch[1].to(device).reshape(-1)
        if net.args.model_type == "ranking":
            s = net(x)
            results.append(torch.gt(s[y == 1], s[y == 0].t()).sum())
        else:
            results.append(net.predict(x).reshape(-1).eq(y).float().mean())
    net.train()
    if net.args.model_type == "ranking":
        return torch.stack(results).sum()
    return sum(results) / len(dl)
