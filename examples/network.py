"""A small NumPy network trained by maximum likelihood. Every loss value and gradient comes from gibbs."""

from itertools import pairwise

import numpy as np

import gibbs


class Network:
    """A perceptron with ReLU hidden layers, which standardises its inputs."""

    def __init__(self, X, outputs, rng, hidden=(32, 32)):
        self.centre, self.unit = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0)
        sizes = [X.shape[1], *hidden, outputs]
        self.weights = [rng.normal(0, np.sqrt(2 / m), (m, n)) for m, n in pairwise(sizes)]
        self.weights[-1] *= 0.1  # start near a constant prediction
        self.biases = [np.zeros(n) for n in sizes[1:]]
        self.parameters = self.weights + self.biases

    def __call__(self, X):
        self.inputs = [(X - self.centre) / self.unit]
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            self.inputs.append(np.maximum(self.inputs[-1] @ weight + bias, 0))
        return self.inputs[-1] @ self.weights[-1] + self.biases[-1]

    def backward(self, gradient):
        """Turn the gradient in the outputs of the last call into one for each of `parameters`."""
        of_weights, of_biases = [], []
        for weight, inputs in zip(self.weights[::-1], self.inputs[::-1], strict=True):
            of_weights.insert(0, inputs.T @ gradient)
            of_biases.insert(0, gradient.sum(axis=0))
            gradient = (gradient @ weight.T) * (inputs > 0)
        return of_weights + of_biases


def ascend(parameters, gradients, n, rng, steps, batch=256, rate=0.01):
    """Maximise by Adam, in place. `gradients(rows)` gives a gradient for each parameter on those rows."""
    means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))
    for step in range(1, steps + 1):
        size = rate * (1 - step / steps) * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        found = gradients(rng.integers(n, size=batch))
        for parameter, gradient, mean, square in zip(parameters, found, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            parameter += size * mean / (np.sqrt(square) + 1e-8)


class Classifier:
    """A network whose outputs are the logits of the classes."""

    loss = gibbs.CrossEntropy()

    def __init__(self, X, labels, *, seed=0, steps=300):
        rng = np.random.default_rng(seed)
        self.predict = network = Network(X, labels.max() + 1, rng)

        def gradients(rows):
            _, of_logits = self.loss.given(network(X[rows])).log_prob_and_grad(labels[rows], reduce="mean")
            return network.backward(of_logits)

        ascend(network.parameters, gradients, len(X), rng, steps)

    def given(self, X):
        return self.loss.given(self.predict(X))


class Regressor:
    """A network that predicts y under any real loss, and learns the loss's scale along with its weights.

    With `varying_scale`, further outputs give each row its own scale.
    """

    def __init__(self, loss, X, y, *, varying_scale=False, seed=0, steps=2000):
        rng = np.random.default_rng(seed)
        self.loss, self.varying_scale = loss, varying_scale
        self.centre, self.unit = y.mean(axis=0), y.std(axis=0)
        self.outputs = np.size(self.unit)
        self.network = Network(X, self.outputs * (2 if varying_scale else 1), rng)
        self.log_scale = np.zeros(self.outputs)

        def gradients(rows):
            f, scale = self.predict_with_scale(X[rows])
            p = loss.given(f, scale=scale)
            # The gradient in the scale includes log Z's share. Without it the scale would grow for ever.
            _, (of_f, of_scale) = p.log_prob_and_grad(y[rows], wrt=("f", "scale"), reduce="mean")
            of_outputs, of_log_scale = of_f * self.unit, of_scale * scale
            of_outputs = np.column_stack([of_outputs, of_log_scale] if varying_scale else [of_outputs])
            return [*self.network.backward(of_outputs), of_log_scale.reshape(-1, self.outputs).sum(axis=0)]

        ascend([*self.network.parameters, self.log_scale], gradients, len(X), rng, steps)

    def predict_with_scale(self, X):
        outputs = self.network(X)
        f, log_scale = outputs[:, : self.outputs], self.log_scale
        if self.varying_scale:
            log_scale = log_scale + outputs[:, self.outputs :]
        f, scale = self.centre + self.unit * f, self.unit * np.exp(log_scale)
        return (f, scale) if np.ndim(self.unit) else (f[:, 0], scale[..., 0])

    def predict(self, X):
        return self.predict_with_scale(X)[0]

    def given(self, X):
        f, scale = self.predict_with_scale(X)
        return self.loss.given(f, scale=scale)
