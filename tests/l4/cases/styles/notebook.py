#!/usr/bin/env python
# coding: utf-8

# In[1]:

import pandas as pd
import torch as T
from torch.nn.functional import relu

THRESHOLD = {"nll": 0.5, "svm": 0.0}

# In[2]:


def cross_entropy(p, t):
    both = T.cat([1 - p, p], dim=1)
    return -both.gather(1, t.long().view(-1, 1)).log().mean()


def hinge(s, t):
    return relu(1 - T.einsum("ij,i->i", s, 2.0 * t.view(-1) - 1)).mean()


def split(s, t):
    is_one = t.view(-1, 1) == 1
    return T.masked_select(s, is_one), T.masked_select(s, ~is_one)


def rank(s, t):
    ones, zeros = split(s, t)
    d = zeros.view(-1, 1) - ones
    return d[d > 0].sum()


LOSSES = {"nll": cross_entropy, "svm": hinge, "ranking": rank}

# In[3]:


class ModelClass(T.nn.Module):
    def __init__(self, args, input_dim):
        super().__init__()
        self.args = args
        self.mode = args.model_type
        self.layers = T.nn.ModuleList([T.nn.Linear(input_dim, 1)])
        if self.mode == "nll":
            self.layers.append(T.nn.Sigmoid())

    def forward(self, data):
        for layer in self.layers:
            data = layer(data)
        return data

    def loss(self, pred, label):
        return LOSSES[self.mode](pred, label)


# In[4]:


def batch_score(mode, s, t):
    if mode == "ranking":
        ones, zeros = split(s, t)
        return float((ones.view(-1, 1) > zeros).sum())
    above = s > THRESHOLD[mode] if mode == "nll" else s >= THRESHOLD[mode]
    return 1 - float((above.float().view(-1) - t.view(-1)).abs().mean())


def evaluate(loader, model):
    with T.inference_mode():
        values = [batch_score(model.mode, model(x), y) for x, y in loader]
    return sum(values) if model.mode == "ranking" else sum(values) / len(values)
