"""The optimiser of both architectures."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class Optimiser:
    """Adam, with Muon (orthogonalised momentum) instead for `muon_matrices`.

    Muon reaches a given error in fewer steps. torch's own needs 2.9, and excludes convolutions.
    """

    def __init__(
        self,
        network: nn.Module,
        schedule: Callable[[float], float],
        muon_matrices: Sequence[Tensor] = (),
    ) -> None:
        """`schedule` maps the completed fraction of the run to Adam's learning rate."""
        muon_ids = {id(matrix) for matrix in muon_matrices}
        adam_parameters = [item for item in network.parameters() if id(item) not in muon_ids]
        self._network = network
        self._schedule = schedule
        self._muon_matrices = muon_matrices
        self._momenta = [torch.zeros_like(matrix) for matrix in muon_matrices]
        betas = (0.9, 0.95 if muon_matrices else 0.999)
        self._adam = torch.optim.Adam(adam_parameters, betas=betas, foreach=True)

    @staticmethod
    def create_muon(
        network: nn.Module, peak_rate: float, output_layers: list[nn.Module]
    ) -> "Optimiser":
        """Use a short warm-up and a long linear decay, with Muon on the hidden layers."""
        output_ids = {id(item) for layer in output_layers for item in layer.parameters()}
        matrices = [
            item
            for item in network.parameters()
            if item[0].numel() > 8 and id(item) not in output_ids
        ]
        return Optimiser(
            network,
            lambda fraction: peak_rate * min(fraction / 0.03 + 0.05, 1, (1.005 - fraction) / 0.7),
            matrices,
        )

    def step(self, loss: Tensor, fraction: float) -> None:
        self._network.zero_grad()
        loss.backward()
        self._adam.param_groups[0]["lr"] = self._schedule(fraction)
        self._adam.step()
        rate = 2 * self._schedule(fraction)
        with torch.no_grad():
            for matrix, momentum in zip(self._muon_matrices, self._momenta, strict=True):
                assert matrix.grad is not None
                momentum.lerp_(matrix.grad, 0.1)
                update = _orthogonalise_matrix(matrix.grad.lerp(momentum, 0.9).flatten(1))
                scale = max(len(update) / update.shape[1], 1) ** 0.5
                matrix.mul_(1 - 0.02 * rate).sub_(update.reshape(matrix.shape), alpha=rate * scale)

    def state_dict(self) -> dict[str, Tensor]:
        """Return every tensor that a resumed run needs, in a flat dictionary."""
        return {f"momentum.{index}": value for index, value in enumerate(self._momenta)} | {
            f"adam.{index}.{name}": value
            for index, state in self._adam.state_dict()["state"].items()
            for name, value in state.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        adam_state = self._adam.state_dict()
        for key, value in state.items():
            kind, index, *name = key.split(".")
            if kind == "momentum":
                self._momenta[int(index)].copy_(value)
            else:
                adam_state["state"].setdefault(int(index), {})[name[0]] = value
        self._adam.load_state_dict(adam_state)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with all its singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
