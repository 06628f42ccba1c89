"""Three small models, their data, and the loop that trains them."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

# The software GPU has no cuDNN.
torch.backends.cudnn.enabled = False

BATCH, CLASSES, WORDS, LENGTH = 16, 4, 24, 8


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 32)
        self.places = nn.Parameter(torch.randn(LENGTH, 32) / 10)
        layer = nn.TransformerEncoderLayer(32, 2, 64, dropout=0, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.head = nn.Linear(32, CLASSES)

    def forward(self, tokens):
        return self.head(self.encoder(self.words(tokens) + self.places).mean(1))


def mlp(count):
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, CLASSES))
    x = torch.randn(count, 20)
    return model, x, x[:, :CLASSES].argmax(1)


def cnn(count):
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, CLASSES)),
    )
    y = torch.randint(CLASSES, (count,))
    return model, torch.randn(count, 1, 12, 12) + y.view(-1, 1, 1, 1), y


def transformer(count):
    y = torch.randint(CLASSES, (count,))
    return Transformer(), torch.randint(WORDS // CLASSES, (count, LENGTH)) * CLASSES + y[:, None], y


MODELS = {"mlp": mlp, "cnn": cnn, "transformer": transformer}


def build(name, device, steps, **loader_options):
    """Returns a model and a loader of batches, which are the same on every device."""
    torch.manual_seed(0)
    model, x, y = MODELS[name](steps * BATCH)
    return model.to(device), DataLoader(TensorDataset(x, y), BATCH, **loader_options)


def momentum(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)


def train(model, loader, optimizer=None):
    """Trains as PyTorch's tutorials do, and returns each step's loss."""
    device, losses = next(model.parameters()).device, []
    optimizer = optimizer or momentum(model.parameters())
    for x, y in loader:
        x, y = x.to(device, non_blocking=loader.pin_memory), y.to(device, non_blocking=loader.pin_memory)
        loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
