"""Algorithm 3 and the networks of the sampler-robust paper, in plain torch: an oracle and a baseline."""

import torch
from torch import nn


class Network(nn.Module):
    """The generator if it has noise, and the critic if not."""

    def __init__(self, outcomes, outputs, hidden=8, noise=0, relu=False):
        super().__init__()
        self.lstm, self.head = nn.LSTM(outcomes, hidden, batch_first=True), nn.Linear(hidden + noise, outputs)
        self.relu = relu
        for values in self.parameters():
            nn.init.xavier_normal_(values) if values.ndim == 2 else nn.init.zeros_(values)

    def forward(self, windows, z=None):
        state = self.lstm(windows)[0][:, -1]
        output = self.head(state if z is None else torch.cat([state, z], 1))
        return output.relu() if self.relu else output


def train(generator, critic, series, epochs, window=10, batch_size=40, rates=(5e-5, 3e-5)):
    """`epochs` yields the order of the windows and a z for each."""
    windows, following = series.unfold(0, window, 1).mT[:-1], series[window:]
    generator_steps = torch.optim.RMSprop(generator.parameters(), rates[0])
    critic_steps = torch.optim.RMSprop(critic.parameters(), rates[1])
    for order, noise in epochs:
        for rows, z in zip(order.split(batch_size), noise.split(batch_size), strict=True):
            x, y = windows[rows], following[rows]
            fake = torch.cat([x, generator(x, z)[:, None]], 1)
            real = torch.cat([x, y[:, None]], 1)
            critic_steps.zero_grad()
            (((critic(real) - 1) ** 2 + critic(fake.detach()) ** 2).mean() / 2).backward()
            critic_steps.step()
            generator_steps.zero_grad()
            (((critic(fake) - 1) ** 2).mean() / 2).backward()
            generator_steps.step()
