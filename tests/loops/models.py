"""Models as their owners write them. Each gives `(loss, parameters, *data)` for about `n` steps."""

import math

import numpy as np


def kalman_filter(rng, n):
    def loss(theta, observations):
        transition = np.array([[1.0, 0.1], [0.0, theta[0]]])
        noise, observed = np.diag(np.exp(theta[1:3])), np.array([[1.0, 0.0]])
        mean, covariance, total = np.zeros(2), np.eye(2), 0.0
        for y in observations:
            mean = transition @ mean
            covariance = transition @ covariance @ transition.T + noise
            if np.isnan(y[0]):
                continue
            spread = observed @ covariance @ observed.T + np.exp(theta[3])
            gain = covariance @ observed.T @ np.linalg.inv(spread)
            error = y - observed @ mean
            mean = mean + gain @ error
            covariance = (np.eye(2) - gain @ observed) @ covariance
            total += 0.5 * (np.log(np.linalg.det(spread)) + error @ np.linalg.solve(spread, error))
        return total / len(observations)

    observations = rng.normal(size=(n, 1))
    observations[::7] = np.nan
    return loss, np.array([0.9, -1.0, -2.0, 0.1]), observations


def hidden_markov(rng, n):
    def loss(theta, symbols):
        moves, emits = np.exp(theta[:, :3]), np.exp(theta[:, 3:])
        moves /= moves.sum(axis=1, keepdims=True)
        emits /= emits.sum(axis=1, keepdims=True)
        alpha, scales = np.zeros((len(symbols), 3)), np.ones(len(symbols))
        alpha[0] = emits[:, symbols[0]] / 3
        for t in range(1, len(symbols)):
            for j in range(3):
                alpha[t, j] = np.dot(alpha[t - 1], moves[:, j]) * emits[j, symbols[t]]
            scales[t] = alpha[t].sum()
            alpha[t] /= scales[t]
        return -np.mean(np.log(scales))

    return loss, rng.normal(size=(3, 7)), rng.integers(4, size=n)


def threshold_garch(rng, n):
    def loss(theta, returns):
        omega, alpha, gamma, beta = theta
        variance = [np.var(returns)]
        for r in returns[:-1]:
            variance.append(omega + (alpha + gamma * (r < 0)) * r**2 + beta * variance[-1])
        variance = np.array(variance)
        return 0.5 * np.mean(np.log(2 * np.pi * variance) + returns**2 / variance)

    return loss, np.array([0.1, 0.05, 0.1, 0.8]), rng.normal(size=n)


def epidemic(rng, n):
    def loss(theta, cases):
        beta, gamma = theta
        dt = 50 / len(cases)
        s, i, r = [0.99], [0.01], [0.0]
        for _ in range(len(cases) - 1):
            infected, recovered = beta * s[-1] * i[-1] * dt, gamma * i[-1] * dt
            s.append(s[-1] - infected)
            i.append(i[-1] + infected - recovered)
            r.append(r[-1] + recovered)
        return np.mean((np.array(i) - cases) ** 2)

    return loss, np.array([0.4, 0.1]), rng.uniform(0, 0.3, n)


def kepler_orbit(rng, n):
    def anomaly(mean, eccentricity):
        guess = mean
        for _ in range(50):
            change = (guess - eccentricity * math.sin(guess) - mean) / (1 - eccentricity * math.cos(guess))
            guess -= change
            if abs(change) < 1e-13:
                return guess
        raise RuntimeError("Newton's method did not converge")

    def loss(theta, times, speeds):
        model = [theta[0] * math.cos(anomaly(theta[1] * t, theta[2])) for t in times]
        return np.mean((np.array(model) - speeds) ** 2)

    return loss, np.array([1.2, 0.7, 0.3]), rng.uniform(0, 6, n), rng.normal(size=n)


def time_warping(rng, n):
    def loss(a, b):
        cost = np.full((len(a) + 1, len(b) + 1), np.inf)
        cost[0, 0] = 0
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
                cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
        return cost[-1, -1]

    return loss, rng.normal(size=math.isqrt(n) + 9), rng.normal(size=math.isqrt(n) + 10)


def lennard_jones(rng, n):
    def loss(atoms):
        energy = 0.0
        for i in range(len(atoms)):
            for j in range(i + 1, len(atoms)):
                r = np.linalg.norm(atoms[i] - atoms[j])
                if r < 5:
                    energy += 4 * (r**-12 - r**-6)
        return energy

    count = math.isqrt(n) + 9
    return loss, np.indices((20, 20, 20)).reshape(3, -1).T[:count] * 1.2 + rng.normal(0, 0.03, (count, 3))


def asian_option(rng, n):
    def loss(theta):
        rate, volatility = theta
        paths, dt = np.random.default_rng(1), 1 / steps
        price, total = np.full(50, 100.0), np.zeros(50)
        for _ in range(steps):
            shock = paths.standard_normal(50)
            price *= np.exp((rate - volatility**2 / 2) * dt + volatility * math.sqrt(dt) * shock)
            total += price
        return np.exp(-rate) * np.mean(np.maximum(total / steps - 100, 0))

    steps = n // 50 + 10
    return loss, np.array([0.03, 0.2])


def heated_plate(rng, n):
    def loss(conductivity, target):
        u, t, dt = np.zeros((24, 24)), 0.0, 0.1
        for _ in range(steps):
            old = u.copy()
            around = old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2]
            u[1:-1, 1:-1] += dt * conductivity * (around - 4 * old[1:-1, 1:-1])
            u[0, :], u[-1, :] = np.sin(t), 0
            u[:, 0], u[:, -1] = u[:, 1], u[:, -2]
            t += dt
        return np.mean((u - target) ** 2)

    steps = n // 100 + 10
    return loss, rng.uniform(0.5, 1.5, (22, 22)), rng.normal(size=(24, 24))


def pendulum(rng, n):
    def rates(y, t, theta):
        angle, speed = y
        return np.array([speed, -theta[0] * np.sin(angle) - theta[1] * speed + theta[2] * np.cos(t)])

    def loss(theta, times, angles):
        y = np.zeros((len(times), 2))
        y[0] = [1.0, 0.0]
        for i in range(len(times) - 1):
            h = times[i + 1] - times[i]
            k1 = rates(y[i], times[i], theta)
            k2 = rates(y[i] + k1 * h / 2, times[i] + h / 2, theta)
            k3 = rates(y[i] + k2 * h / 2, times[i] + h / 2, theta)
            k4 = rates(y[i] + k3 * h, times[i] + h, theta)
            y[i + 1] = y[i] + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return np.mean((y[:, 0] - angles) ** 2)

    return loss, np.array([2.0, 0.3, 0.5]), np.linspace(0, 5, n), rng.normal(size=n)


def hawkes_process(rng, n):
    def loss(theta, times):
        base, jump, decay = theta
        total = 0.0
        for i in range(len(times)):
            total += np.log(base + jump * np.sum(np.exp(-decay * (times[i] - times[:i]))))
        return base * times[-1] - total

    return loss, np.array([0.5, 0.4, 1.3]), np.cumsum(rng.exponential(size=math.isqrt(n) + 9))


def holt_winters(rng, n):
    def loss(theta, sales):
        level, trend, seasons, errors = sales[0], 0.0, np.zeros(12), []
        for t, y in enumerate(sales):
            errors.append(y - (level + trend + seasons[t % 12]))
            last, level = level, theta[0] * (y - seasons[t % 12]) + (1 - theta[0]) * (level + trend)
            trend = theta[1] * (level - last) + (1 - theta[1]) * trend
            seasons[t % 12] = theta[2] * (y - level) + (1 - theta[2]) * seasons[t % 12]
        return sum(e**2 for e in errors) / len(errors)

    return loss, np.array([0.3, 0.05, 0.2]), rng.normal(size=n)


def reinforcement_learning(rng, n):
    def loss(theta, choices, rewards):
        values, total = np.zeros(2), 0
        for choice, reward in zip(choices, rewards, strict=True):
            odds = np.exp(theta[2] * values)
            total -= np.log(odds[choice] / odds.sum())
            surprise = reward - values[choice]
            values[choice] += (theta[0] if surprise > 0 else theta[1]) * surprise
        return total / len(choices)

    return loss, np.array([0.3, 0.2, 2.0]), rng.integers(2, size=n), rng.normal(size=n)


def projectile(rng, n):
    def loss(theta):
        x, y, t = 0.0, 0.0, 0.0
        vx, vy = 20 * math.cos(theta[0]), 20 * math.sin(theta[0])
        while y >= 0:
            speed = math.hypot(vx, vy)
            vx, vy = vx - theta[1] * speed * vx * dt, vy - (9.8 + theta[1] * speed * vy) * dt
            x, y, t = x + vx * dt, y + vy * dt, t + dt
        return x - y * vx / vy

    dt = 2.5 / n
    return loss, np.array([0.7, 0.01])


MODELS = [
    kalman_filter, hidden_markov, threshold_garch, epidemic, kepler_orbit, time_warping, lennard_jones,
    asian_option, heated_plate, pendulum, hawkes_process, holt_winters, reinforcement_learning, projectile,
]  # fmt: skip
