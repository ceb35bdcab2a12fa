from torch import nn


class Hinge(nn.Module):
    def forward(self, s, t):
        return (1 - (2 * t - 1) * s).relu().mean()


class Pairwise(nn.Module):
    def forward(self, s, t):
        return (s[t == 0] - s[t == 1, None]).relu().sum()


LOSSES = {"nll": nn.BCELoss, "svm": Hinge, "ranking": Pairwise}
