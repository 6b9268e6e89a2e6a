import cmath
import itertools
import math
from collections import namedtuple
from functools import reduce

import numpy as np
import scipy.linalg as sla
from numpy import cos, exp, pi, sqrt
from scipy import integrate, interpolate, linalg, signal, sparse, special, stats
from scipy.sparse import linalg as sparse_linalg
from scipy.sparse.linalg import expm_multiply
from scipy.spatial import distance

PAULI = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Z": np.diag([1, -1])}
SX = np.array([[0, 1], [1, 0]], dtype=complex)
SY = np.array([[0, -1j], [1j, 0]])
SZ = np.array([[1, 0], [0, -1]], dtype=complex)


def fir_equaliser(rng):
    sent = rng.choice([-1.0, 1.0], 20000)
    received = signal.lfilter([1, 0.4, -0.2], [1, -0.3], sent) + rng.normal(0, 0.05, sent.size)

    def error(taps):
        out = np.convolve(received, taps)[: len(sent)]
        w, h = signal.freqz(taps, worN=256)
        return np.mean((out - sent) ** 2) + 1e-4 * np.mean((20 * np.log10(abs(h[w > 2.5]))) ** 2)

    return error, rng.normal(0, 0.05, 200)


def variational_eigensolver(rng):
    n = 6
    terms = [(-1.0, "I" * i + "ZZ" + "I" * (n - i - 2)) for i in range(n - 1)]
    terms += [(-0.7, "I" * i + "X" + "I" * (n - i - 1)) for i in range(n)]
    H = sum(c * reduce(np.kron, [PAULI[p] for p in word]) for c, word in terms)

    def apply(gate, psi, q):
        return np.moveaxis(np.tensordot(gate, psi, axes=(1, q)), 0, q)

    def energy(theta):
        psi = np.zeros([2] * n, dtype=np.complex128)
        psi[(0,) * n] = 1
        for layer in theta:
            for q, (a, b) in enumerate(layer):
                psi = apply(
                    np.array([[np.cos(a / 2), -np.sin(a / 2)], [np.sin(a / 2), np.cos(a / 2)]]), psi, q
                )
                psi = apply(np.diag([np.exp(-0.5j * b), np.exp(0.5j * b)]), psi, q)
            for q in range(n - 1):
                index = [slice(None)] * n
                index[q] = index[q + 1] = 1
                psi[tuple(index)] *= -1
        return float(np.vdot(psi, H @ psi.ravel()).real)

    return energy, rng.uniform(0, np.pi, (2, n, 2))


def pulse_shaping(rng):
    target = linalg.expm(-0.25j * np.pi * np.kron(SZ, SX))
    drift = 0.5 * np.kron(SZ, SZ)
    controls = [np.kron(np.eye(2), SX), np.kron(np.eye(2), SY), np.kron(SX, np.eye(2))]

    def infidelity(u):
        U = np.eye(4)
        for amplitudes in u.T:
            H = drift + sum(a * Hc for a, Hc in zip(amplitudes, controls, strict=True))
            U = linalg.expm(-1j * 0.05 * H) @ U
        return 1 - abs(np.trace(target.conj().T @ U)) ** 2 / 16

    return infidelity, rng.normal(0, 1, (3, 80))


def qaoa_max_cut(rng):
    n = 8
    edges = [e for e in itertools.combinations(range(n), 2) if rng.random() < 0.4]
    flips = [sparse.kron(sparse.kron(sparse.eye(2**q), SX), sparse.eye(2 ** (n - q - 1))) for q in range(n)]
    mixer = sum(flips).tocsc()

    def expected_cut(angles):
        states = np.arange(2**n)
        cut = sum(((states >> a) ^ (states >> b)) & 1 for a, b in edges)
        psi = np.ones(2**n) / 2 ** (n / 2)
        for gamma, beta in zip(angles[::2], angles[1::2], strict=True):
            psi = sparse_linalg.expm_multiply(-1j * beta * mixer, np.exp(-1j * gamma * cut) * psi)
        return -np.real(psi.conj() @ (cut * psi))

    return expected_cut, rng.uniform(0.2, 0.8, 6)


def state_tomography(rng):
    kets = rng.normal(size=(36, 4)) + 1j * rng.normal(size=(36, 4))
    projectors = [np.outer(k, k.conj()) / np.vdot(k, k) for k in kets]
    counts = rng.poisson(250, 36)

    def nll(t):
        T = np.diag(t[:4]).astype(complex)
        T[np.tril_indices(4, -1)] = t[4:10] + 1j * t[10:]
        rho = T @ T.conj().T
        rho /= np.trace(rho)
        probs = np.array([np.trace(P @ rho).real for P in projectors])
        reduced = np.linalg.eigvalsh(np.trace(rho.reshape(2, 2, 2, 2), axis1=1, axis2=3))
        return -stats.poisson.logpmf(counts, 1000 * probs).sum() - stats.entropy(reduced, base=2)

    return nll, rng.normal(0.5, 0.3, 16)


def driven_qubit(rng):
    a = np.diag(np.sqrt([1.0, 2.0]), 1)
    number = a.T @ a

    def lindblad(t, flat, amplitude, drag, detuning):
        envelope = amplitude * np.exp(-((t - 5) ** 2) / 4) * (1 + 1j * drag * (t - 5))
        H = detuning * number - number @ (number - np.eye(3)) + envelope * a.T + np.conj(envelope) * a
        rho = flat.reshape(3, 3)
        return (
            -1j * (H @ rho - rho @ H) + 0.01 * (a @ rho @ a.T - (number @ rho + rho @ number) / 2)
        ).ravel()

    def infidelity(p):
        rho0 = np.zeros(9, dtype=complex)
        rho0[0] = 1
        solution = integrate.solve_ivp(
            lindblad, [0, 10], rho0, "DOP853", args=tuple(p), rtol=1e-9, atol=1e-11
        )
        return 1 - solution.y[:, -1].reshape(3, 3)[1, 1].real

    return infidelity, np.array([0.4, 0.1, 0.05])


def noisy_circuit(rng):
    class Simulator:
        def __init__(self, n):
            self.n = n
            self.rho = np.zeros((2**n, 2**n), complex)
            self.rho[0, 0] = 1

        def lift(self, op, q):
            return np.kron(np.kron(np.eye(2**q), op), np.eye(2**self.n // 2**q // len(op)))

        def channel(self, kraus, q):
            self.rho = sum(self.lift(K, q) @ self.rho @ self.lift(K, q).conj().T for K in kraus)
            return self

    cnot = np.eye(4)[[0, 1, 3, 2]]
    ghz = np.zeros(8)
    ghz[[0, -1]] = 2**-0.5

    def infidelity(p):
        sim = Simulator(3)
        damping = [np.diag([1, math.sqrt(1 - p[-1])]), np.array([[0, math.sqrt(p[-1])], [0, 0]])]
        for q, (theta, phi) in enumerate(p[:-1].reshape(3, 2)):
            c, s = math.cos(theta / 2), math.sin(theta / 2) * np.exp(1j * phi)
            sim.channel([np.array([[c, -s.conjugate()], [s, c]])], q)
        for q in range(2):
            sim.channel([cnot], q).channel(damping, q + 1)
        return 1 - (ghz @ sim.rho @ ghz).real

    return infidelity, np.array([1.2, 0.3, 0.2, -0.4, 0.3, 0.5, 0.05])


def transmon_spectrum(rng):
    flux = np.linspace(0, 0.4, 25)
    measured = 5.5 * np.sqrt(np.cos(np.pi * flux))

    def transition(ec, ej, ng=0.2, cutoff=8):
        n = np.arange(-cutoff, cutoff + 1)
        H = np.diag(4 * ec * (n - ng) ** 2) - ej / 2 * (np.eye(len(n), k=1) + np.eye(len(n), k=-1))
        levels = sorted(np.linalg.eigvalsh(H))
        return levels[1] - levels[0]

    def error(p):
        ej = p[1] * np.sqrt(np.cos(np.pi * flux) ** 2 + (p[2] * np.sin(np.pi * flux)) ** 2)
        predicted = np.array(list(map(lambda e: transition(p[0], e), ej)))  # noqa: C417
        return np.sum(np.abs(predicted - measured) ** 1.5)

    return error, np.array([0.25, 18.0, 0.3])


def drag_pulse_leakage(rng):
    a = np.diag(np.sqrt([1.0, 2.0]), 1).astype(complex)
    H0 = np.diag([0, 0, -2 * np.pi * 0.25])
    T, steps = 10.0, 16
    ts = (np.arange(steps) + 0.5) * T / steps
    X = np.array([[0, 1], [1, 0]])

    def objective(p):
        amp, beta, sigma, detuning = p
        envelope = amp * signal.windows.gaussian(steps, sigma)
        envelope -= envelope[0]
        drive = (envelope + 1j * beta * np.gradient(envelope, ts)) * np.exp(1j * detuning * ts)
        slices = [
            linalg.expm(-1j * (T / steps) * (H0 + 0.5 * (d * a.conj().T + d.conjugate() * a))) for d in drive
        ]
        U = np.linalg.multi_dot(slices[::-1])
        M = X.T @ U[:2, :2]
        return 1 - (np.trace(M @ M.conj().T).real + abs(np.trace(M)) ** 2) / 6

    return objective, np.array([0.6, 0.3, 3.5, 0.01])


def noisy_entangler_negativity(rng):
    I2, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    Gate = namedtuple("Gate", "paulis angle")
    P = dict(I=I2, X=X, Y=Y, Z=Z)

    def objective(theta):
        rho = np.zeros((4, 4), dtype=np.complex128)
        rho[0, 0] = 1
        for gate in map(Gate, ["YI", "IX", "ZZ", "XY", "IZ"], theta):
            G = reduce(np.kron, [P[c] for c in gate.paulis])
            U = np.cos(gate.angle / 2) * np.identity(4) - 1j * np.sin(gate.angle / 2) * G
            rho = U @ rho @ U.T.conj()
            g = 1 - np.exp(-0.05 * gate.angle**2)
            kraus = [np.array([[1, 0], [0, np.sqrt(1 - g)]]), np.array([[0, np.sqrt(g)], [0, 0]])]
            rho = sum(np.kron(K1, K2) @ rho @ np.kron(K1, K2).T for K1 in kraus for K2 in kraus)
        transposed = rho.reshape(2, 2, 2, 2).swapaxes(1, 3).reshape(4, 4)
        return -np.log2(np.linalg.norm(transposed, "nuc")) - 0.1 * np.real(np.vdot(rho, rho))

    return objective, np.array([1.2, 1.0, 0.9, 0.4, 0.3])


def displaced_kerr_cat(rng):
    N = 10
    a = np.diag(np.sqrt(np.arange(1, N)), k=1)
    n = np.arange(N)
    cat = 1.2**n / np.sqrt(special.factorial(n)) * (1 + (-1) ** n)
    cat /= np.linalg.norm(cat)

    def objective(x):
        alphas = x[:6].view(complex)
        psi = np.eye(N, dtype=complex)[0]
        for alpha, chi in zip(alphas, x[6:]):
            psi = sla.expm(alpha * a.T - np.conj(alpha) * a).dot(psi)
            psi *= np.exp(-1j * chi * n * (n - 1))
        tail = np.sum(np.abs(psi[-2:]) ** 2)
        return -np.log(np.abs(np.inner(cat, psi)) ** 2) + 10 * tail

    return objective, np.array([0.6, 0.1, -0.3, 0.4, 0.2, -0.2, 0.5, 0.3, 0.8])


def variational_gibbs_state(rng):
    n, beta = 3, 0.8
    bits = np.array(list(itertools.product([0, 1], repeat=n)))
    H = np.diag(-np.sum((1 - 2 * bits[:, 1:]) * (1 - 2 * bits[:, :-1]), axis=1)).astype(float)
    for i, q in itertools.product(range(2**n), range(n)):
        H[i ^ (1 << q), i] -= 0.7

    def givens(U, q, angle):
        idx = np.arange(2**n)
        lo = idx[(idx >> q) & 1 == 0]
        hi = lo | (1 << q)
        c, s = math.cos(angle / 2), math.sin(angle / 2)
        U[lo], U[hi] = c * U[lo] - s * U[hi], s * U[lo] + c * U[hi]

    def objective(params):
        it = iter(params[n:].tolist())
        p1 = special.expit(params[:n])
        U = np.eye(2**n)
        for layer in range(2):
            for q in range(n):
                givens(U, q, next(it))
            U[[3, 6]] *= -1
        rho = U * np.where(bits, p1, 1 - p1).prod(1) @ U.T
        return np.trace(rho @ H) + np.trace(rho @ sla.logm(rho)).real / beta

    return objective, np.array([-0.5, -1.0, 0.3, 0.4, 0.9, 0.2, -0.3, 0.6, 0.5])


def signal_processing_phases(rng):
    xs = cos((2 * np.arange(1, 7) - 1) * pi / 24)
    target = np.polynomial.Chebyshev([0, 0.5, 0, -0.2, 0, 0.05])

    def response(phases, x):
        W = np.array([[x, 1j * sqrt(1 - x**2)], [1j * sqrt(1 - x**2), x]])
        U = np.diag(exp([1j * phases[0], -1j * phases[0]]))
        for phi in phases[1:]:
            U = U @ W @ np.diag(exp(1j * phi * np.array([1, -1])))
        return U[0, 0]

    def objective(half):
        phases = np.concatenate([half, np.flip(half)])
        phases[[0, -1]] += pi / 4
        got = np.vectorize(lambda x: response(phases, x))(xs)
        wrapped = np.angle(exp(1j * half))
        return 0.5 * np.sum(np.abs(got.real - target(xs)) ** 2) + 1e-3 * np.sum(wrapped**2)

    return objective, np.array([0.1, -0.2, 0.3])


def readout_aware_tomography(rng):
    paulis = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    bases = [np.linalg.eigh(P)[1] for P in paulis]
    counts = {(i, j): rng.multinomial(200, [0.4, 0.1, 0.15, 0.35]) for i in range(3) for j in range(3)}
    bell = np.array([1, 0, 0, 1]) / sqrt(2)
    prior = 0.8 * np.outer(bell, bell) + 0.05 * np.eye(4)

    def objective(t):
        T = np.diag(t[:4]).astype(complex)
        T[np.tril_indices(4, -1)] = t[4:10] + 1j * t[10:16]
        rho = T @ T.conj().T
        rho /= np.trace(rho)
        flip = linalg.toeplitz([1 - t[16], t[16]])
        nll = 0.0
        for (i, j), n in counts.items():
            U = np.kron(bases[i], bases[j])
            p = np.kron(flip, flip) @ np.real(np.diagonal(U.conj().T @ rho @ U))
            nll -= stats.multinomial.logpmf(n, n.sum(), p / p.sum())
        root = linalg.sqrtm(rho)
        return nll - 10 * np.trace(linalg.sqrtm(root @ prior @ root)).real ** 2

    return objective, np.r_[0.7, 0.4, 0.45, 0.5, rng.normal(0, 0.1, 12), 0.03]


def molmer_sorensen_segments(rng):
    modes = 2 * np.pi * np.array([2.95, 3.0, 3.04])
    eta = 0.07 * np.array([[0.41, 0.71, 0.58], [0.41, -0.71, 0.58]])
    t = np.linspace(0, 60, 61)

    def objective(x):
        rabi = interpolate.interp1d(np.linspace(0, 60, 5), x[:5], kind="quadratic")(t)
        drive = rabi * np.exp(1j * np.outer(modes - 2 * np.pi * x[5], t))
        alpha = integrate.cumulative_trapezoid(drive, t, axis=1, initial=0)
        area = np.trapezoid(np.imag(drive * alpha.conj()), t)
        chi = eta.prod(axis=0) @ area / 2
        return np.sum(np.abs(eta * alpha[:, -1]) ** 2) + np.sin(chi - np.pi / 4) ** 2

    return objective, np.array([0.3, 0.8, 1.0, 0.7, 0.35, 2.975])


def graph_state_magic(rng):
    n = 3
    H = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    walsh = linalg.hadamard(2**n)

    def objective(angles):
        psi = np.full([2] * n, 2 ** (-n / 2), dtype=complex)
        for q, (phi, lam) in enumerate(angles.reshape(n, 2)):
            where = [slice(None)] * n
            where[q] = where[(q + 1) % n] = 1
            psi[tuple(where)] *= np.exp(1j * phi)
            psi = np.moveaxis(np.tensordot(H @ np.diag([1, np.exp(1j * lam)]) @ H, psi, axes=(1, q)), 0, q)
        v, idx = psi.flatten(), np.arange(2**n)
        expectation = walsh @ (v.conj()[:, None] * v[np.bitwise_xor.outer(idx, idx)])
        schmidt = np.linalg.svd(psi.reshape(2, -1), compute_uv=False) ** 2
        return np.log2(np.sum(abs(expectation) ** 4) / 2**n) - stats.entropy(schmidt, base=2)

    return objective, np.array([2.0, 0.4, 1.3, 0.9, 2.6, -0.5])


def qaoa_maxcut(rng):
    edges = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
    n = 4
    cut = np.array([sum((z >> i & 1) != (z >> j & 1) for i, j in edges) for z in range(2**n)])

    def rx(b):
        return np.array([[math.cos(b), -1j * math.sin(b)], [-1j * math.sin(b), math.cos(b)]], dtype=complex)

    def expectation(params):
        gammas, betas = np.split(params, 2)
        psi = np.full(2**n, 2 ** (-n / 2), dtype=np.complex128)
        for g, b in zip(gammas, betas):
            psi *= np.exp(-1j * g * cut)
            psi = psi.reshape([2] * n)
            for qubit in range(n):
                psi = np.moveaxis(np.tensordot(rx(b), psi, axes=(1, qubit)), 0, qubit)
            psi = psi.reshape(-1)
        return -np.real_if_close(np.vdot(psi, cut * psi)).item()

    return expectation, np.array([0.4, 0.7, 0.5, 0.25])


def noisy_state_preparation(rng):
    I, X, Y, Z = np.eye(2), np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
    Gate = namedtuple("Gate", "a b")
    layout = [Gate(Y, I), Gate(I, X), Gate(Z, Z), Gate(X, Y)]
    bell = np.array([1, 0, 0, 1]) / np.sqrt(2)
    target = 0.9 * np.outer(bell, bell) + 0.025 * np.eye(4)

    def infidelity(theta):
        rho = np.zeros((4, 4), complex)
        rho[0, 0] = 1
        for angle, gate in zip(theta, layout):
            U = linalg.expm(-0.5j * angle * reduce(np.kron, gate))
            p = 1 - np.exp(-0.05 * angle**2 - 0.02)
            rho = (1 - p) * U @ rho @ U.conj().T + p * np.eye(4) / 4
        root = linalg.sqrtm(rho)
        fidelity = np.trace(linalg.sqrtm(root @ target @ root)).real ** 2
        reduced = np.trace(rho.reshape(2, 2, 2, 2), axis1=1, axis2=3)
        entropy = -np.trace(reduced @ linalg.logm(reduced)).real
        return 1 - fidelity - 0.1 * entropy

    return infidelity, np.array([0.5, 0.3, 0.8, 1.0])


def transmon_drag_pulse(rng):
    a = sparse.diags(np.sqrt([1.0, 2.0]), 1, format="csr")
    H0 = -0.9 * (a.T @ a.T @ a @ a)
    times = np.linspace(-2, 2, 7)

    def gate_error(p):
        amplitude, width, drag, detuning = p
        envelope = amplitude * signal.windows.gaussian(len(times), std=width)
        drive = envelope + 1j * drag * np.gradient(envelope, times)
        U = np.eye(3, 2, dtype=complex)
        for omega in drive:
            H = H0 + detuning * (a.T @ a) + 0.5 * (omega * a.T + np.conj(omega) * a)
            U = expm_multiply(-1j * H * (times[1] - times[0]), U)
        M = np.array([[0, 1], [1, 0]]) @ U[:2]
        return 1 - (np.trace(M @ M.conj().T).real + abs(M.trace()) ** 2) / 6

    return gate_error, np.array([1.0, 1.5, 0.2, 0.05])


def born_machine(rng):
    target = np.array([4, 1, 1, 2, 2, 1, 1, 4]) / 16
    cnot = np.eye(4)[[0, 1, 3, 2]]
    ladder = np.kron(np.eye(2), cnot) @ np.kron(cnot, np.eye(2))

    def u3(theta, phi, lam):
        c, s = np.cos(theta / 2), np.sin(theta / 2)
        return np.array([[c, -cmath.rect(s, lam)], [cmath.rect(s, phi), np.e ** (1j * (phi + lam)) * c]])

    def loss(weights):
        layers = []
        for layer in np.reshape(weights, (2, 3, 3)):
            gates = list(map(lambda w: u3(*w), layer))  # noqa: C417
            layers += [np.kron(gates[0], gates[1])]
            layers[-1] = ladder @ np.kron(layers[-1], gates[2])
        state = np.linalg.multi_dot(layers[::-1] + [np.eye(8)[0]])
        probs = (state * state.conj()).real
        return distance.jensenshannon(probs, target, base=2) ** 2 + 0.1 * stats.wasserstein_distance(
            range(8), range(8), probs, target
        )

    return loss, rng.uniform(0.2, 2.5, 18)


LARGE = (
    fir_equaliser,
    variational_eigensolver,
    pulse_shaping,
    qaoa_max_cut,
    state_tomography,
    driven_qubit,
    noisy_circuit,
    transmon_spectrum,
)
