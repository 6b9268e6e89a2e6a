import numpy as np
import pytest

import jitgrad
from jitgrad import to_torch

torch = pytest.importorskip("torch")


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(1), requires_grad=True)


def test_tensors_are_plain_arguments_unless_autograd_follows_them():
    square, x = jitgrad.jit(lambda x: x * x), torch.arange(4.0).reshape(2, 2).T
    assert square(x).tolist() == [[0, 4], [1, 9]]
    for refused, message in ((leaf(2, 2), "to_torch"), (torch.tensor([1j]).conj().imag, "resolve_neg")):
        with pytest.raises(TypeError, match=message):
            square(refused)


def layer(params, x, index, scale=1.0):
    h = np.tanh(x @ params["w"] + params["b"]) * scale
    return {"picked": h[index], "total": np.sum(h**2), "best": np.argmax(h), "name": "layer"}


def test_gradients_of_containers_match_finite_differences():
    operation, index = to_torch(layer), torch.tensor([2, 0, 2])

    def function(w, b, x):
        result = operation({"w": w, "b": b}, x, index, scale=0.5)
        assert (result["name"], result["best"].dtype) == ("layer", torch.int64)
        return result["picked"] * 2, result["total"]

    assert torch.autograd.gradcheck(function, (leaf(2, 3), leaf(3), leaf(4, 2)))


@pytest.mark.parametrize("f", [lambda z: np.exp(z) * 2j, lambda z: np.sum(abs(z**2 + 1j))])
def test_complex_gradients_follow_pytorchs_convention(f):
    assert torch.autograd.gradcheck(to_torch(f), (leaf(3, dtype=torch.complex128),))


@pytest.mark.parametrize("finish", [np.sum, np.positive])
def test_backward_sees_what_forward_saw(finish):
    data, rng, x = np.array([1.0, 2.0]), np.random.default_rng(0), leaf(2)
    operation = to_torch(lambda x: finish(x * data * rng.normal(size=2)))
    results = [operation(x), operation(x)]
    data[:] = 0
    for result, noise in zip(results, np.random.default_rng(0).normal(size=(2, 2)), strict=True):
        np.testing.assert_allclose(torch.autograd.grad(3 * result.sum(), x)[0], 3 * noise * [1, 2])


def test_unused_inputs_and_outputs_give_no_gradient():
    x, stopped = torch.zeros(2, requires_grad=True), leaf(2)
    doubled, _ = to_torch(lambda x, y: (2 * x + jitgrad.stop_gradient(y), np.sqrt(x)))(x, stopped)
    doubled.sum().backward()
    assert (x.grad.tolist(), x.grad.dtype, stopped.grad) == ([2, 2], torch.float32, None)


def test_arguments_are_never_written():
    def doubling(x):
        x *= 2
        return x**2

    x = torch.ones(2, requires_grad=True)
    to_torch(doubling)(x).sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1], [8, 8])


def test_higher_derivatives_are_taken_in_jitgrad():
    x = leaf(3)
    with pytest.raises(NotImplementedError, match="first derivatives"):
        torch.autograd.grad(to_torch(np.sin)(x).sum(), x, create_graph=True)
    to_torch(jitgrad.grad(lambda x: np.sum(x**3)))(x).sum().backward()
    torch.testing.assert_close(x.grad, 6 * x.detach())
    with torch.no_grad():
        assert not to_torch(np.sin)(x).requires_grad
