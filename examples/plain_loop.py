"""ARPO's parts in a PyTorch loop of your own: a penalty, a gate and an attack.

One input tells the label everywhere. Another gives the domain away, and should be dropped.
"""

import torch
from torch import nn

from arpo.estimators import HSIC
from arpo.gate import policies
from arpo.perturb import operators


def random_batch(count):
    """Returns (count, 2, 4) token embeddings, with their labels and domains."""
    labels, domains = torch.randint(2, (2, count))
    tokens = 0.5 * torch.randn(count, 2, 4)
    tokens[:, 0, 0] += 2 * labels - 1
    tokens[:, 1, 1] += 2 * domains - 1
    return tokens, labels, domains


def train(penalty_weight):
    """Returns the accuracy, and how much the features depend on the domain, from 0 to 1."""
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(8, 16), nn.Tanh())
    head = nn.Linear(16, 2)
    optimiser = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=0.01)
    penalty = HSIC(unbiased=True, normalize=True)
    gate = policies.create("dynamic")
    attack = operators.create("fgsm", strength=0.05, norm="l2")

    for _ in range(150):
        tokens, labels, domains = random_batch(64)

        def task_loss(inputs, labels=labels):
            return nn.functional.cross_entropy(head(encoder(inputs)), labels)

        clean_loss = task_loss(tokens)
        loss = clean_loss + penalty_weight * penalty(encoder(tokens), domains)
        adversarial_weight = gate.update(clean_loss)
        if adversarial_weight > 0:
            loss = loss + adversarial_weight * task_loss(attack(tokens, task_loss))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    tokens, labels, domains = random_batch(1000)
    features = encoder(tokens).detach()
    accuracy = (head(features).argmax(-1) == labels).float().mean()
    dependence = penalty(features, domains)
    return accuracy.item(), dependence.item()


if __name__ == "__main__":
    for weight in (0, 1):
        accuracy, leak = train(weight)
        print(f"weight {weight}: accuracy {accuracy:.2f}, dependence on the domain {leak:.4f}")
