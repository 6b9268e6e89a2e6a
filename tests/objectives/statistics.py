import math

import numpy as np
import pandas as pd
from numpy import cos, exp, log, pi, sqrt
from numpy.polynomial import hermite_e
from scipy import linalg, special, stats
from scipy.spatial.distance import cdist, pdist, squareform

CALLS = {"count": 0}


def zero_inflated_counts(rng):
    n = 5000
    df = pd.DataFrame({"age": rng.normal(size=n), "income": rng.normal(size=n), "urban": rng.random(n) < 0.4})
    df["visits"] = rng.negative_binomial(2, 0.4, n) * (rng.random(n) < 0.7)

    def nll(p):
        mu = np.exp(p["b0"] + p["age"] * df["age"] + p["income"] * df.income + p["urban"] * df["urban"])
        size = math.exp(p["log_size"])
        pi = special.expit(p["zero"])
        logpmf = stats.nbinom.logpmf(df["visits"], size, size / (size + mu))
        zeros = (df["visits"] == 0).values
        ll = np.empty(len(df))
        ll[zeros] = np.log(pi + (1 - pi) * np.exp(logpmf[zeros]))
        ll[~zeros] = np.log1p(-pi) + logpmf[~zeros]
        return -ll.sum()

    return nll, {"b0": 0.8, "age": 0.1, "income": -0.2, "urban": 0.3, "log_size": 0.5, "zero": -1.0}


def hidden_markov(rng):
    obs = np.concatenate([rng.normal(m, 1, 100) for m in rng.choice([-2, 0, 3], 10)])

    def unpack(theta, k=3):
        A = np.exp(theta[: k * k].reshape(k, k))
        A /= A.sum(axis=1, keepdims=True)
        return A, theta[k * k : k * k + k], np.exp(theta[-k:])

    def nll(theta):
        A, means, sds = unpack(theta)
        B = stats.norm.pdf(obs[:, None], loc=means, scale=sds)
        alpha = np.full(3, 1 / 3) * B[0]
        ll = math.log(alpha.sum())
        alpha /= alpha.sum()
        for t in range(1, len(obs)):
            alpha = alpha.dot(A) * B[t]
            c = alpha.sum()
            alpha /= c
            ll += math.log(c)
        return -ll

    return nll, np.r_[3 * np.eye(3).ravel() + 0.1, -1.5, 0.2, 2.5, 0.1, 0.2, -0.1]


def cox_regression(rng):
    n = 800
    df = pd.DataFrame(rng.normal(size=(n, 3)), columns=["age", "bmi", "dose"])
    df["time"], df["event"] = rng.exponential(5, n), rng.random(n) < 0.7

    def partial_likelihood(beta):
        data = df.sort_values("time", ascending=False)
        eta = data[["age", "bmi", "dose"]].values @ beta
        log_risk = np.logaddexp.accumulate(eta)
        return -np.sum((eta - log_risk)[data.event.values]) + 0.5 * beta.dot(beta)

    return partial_likelihood, np.array([0.2, -0.1, 0.3])


def gaussian_process(rng):
    class GP:
        def __init__(self, X, y):
            self.X, self.y, self._theta = X, y, None

        def _factor(self, theta):
            if self._theta is not None and np.array_equal(theta, self._theta):
                return
            *scales, amplitude, noise = np.exp(theta)
            r = math.sqrt(5) * squareform(pdist(self.X / scales))
            K = amplitude * (1 + r + r**2 / 3) * np.exp(-r)
            K[np.diag_indices_from(K)] += noise
            self._theta, self._L = np.copy(theta), linalg.cho_factor(K, lower=True)

        def nll(self, theta):
            try:
                self._factor(theta)
            except linalg.LinAlgError:
                return np.inf
            return 0.5 * self.y @ linalg.cho_solve(self._L, self.y) + np.log(np.diag(self._L[0])).sum()

    X = rng.random((150, 3))
    return GP(X, np.sin(4 * X).sum(1)).nll, np.array([-0.5, -0.7, 0.4, 0.6, -3.0])


def multinomial_choice(rng):
    trips = pd.DataFrame(
        {"person": np.repeat(np.arange(500), 4), "mode": ["car", "bus", "rail", "bike"] * 500}
    )
    trips["cost"], trips["time"] = rng.gamma(2, 1, 2000), rng.gamma(3, 1, 2000)
    trips["chosen"] = np.eye(4, dtype=int)[rng.integers(4, size=500)].ravel()

    def nll(beta):
        utility = (
            beta[0] * trips["cost"] + beta[1] * np.log(trips["time"]) + beta[2] * (trips["mode"] == "car")
        )
        weight = np.exp(utility)
        share = weight / weight.groupby(trips["person"]).transform("sum")
        return -np.log(share[trips["chosen"] == 1]).sum()

    return nll, np.array([-0.3, -0.5, 0.4])


def item_response(rng):
    answers = rng.integers(0, 4, (400, 12))

    def nll(p):
        nodes, weights = np.polynomial.hermite_e.hermegauss(21)
        loglik = np.zeros((len(answers), len(nodes)))
        for item in range(answers.shape[1]):
            cuts = np.cumsum(np.append(p["first"][item], np.exp(p["gaps"][item])))
            above = stats.logistic.cdf(p["slope"][item] * (nodes - cuts[:, None]))
            probs = -np.diff(np.vstack([np.ones_like(nodes), above, np.zeros_like(nodes)]), axis=0)
            loglik += np.log(probs)[answers[:, item]]
        return -special.logsumexp(loglik, b=weights / weights.sum(), axis=1).sum()

    return nll, {
        "slope": rng.uniform(0.5, 1.5, 12),
        "first": -np.ones(12),
        "gaps": rng.normal(0, 0.2, (12, 2)),
    }


def seasonal_smoothing(rng):
    sales = list(100 + 10 * np.sin(np.arange(360) * np.pi / 6) + rng.normal(0, 2, 360))

    def sse(params):
        alpha, beta, gamma = params
        level, trend = np.mean(sales[:12]), 0
        season = [y / level for y in sales[:12]]
        errors = []
        for t, y in enumerate(sales):
            s = season[t % 12]
            errors.append(y - (level + trend) * s)
            last, level = level, alpha * y / s + (1 - alpha) * (level + trend)
            trend = beta * (level - last) + (1 - beta) * trend
            season[t % 12] = gamma * y / level + (1 - gamma) * s
        return sum(e**2 for e in errors)

    return sse, [0.3, 0.05, 0.2]


def gaussian_mixture(rng):
    X = np.concatenate([rng.normal(m, 1, (400, 3)) for m in (-2, 0, 3)])

    def nll(p):
        CALLS["count"] += 1
        columns = []
        for log_weight, mean, entries in zip(special.log_softmax(p["w"]), p["mu"], p["chol"], strict=True):
            L = np.zeros((3, 3))
            L[np.tril_indices(3)] = entries
            np.fill_diagonal(L, np.exp(np.diag(L)))
            columns.append(log_weight + stats.multivariate_normal(mean, L @ L.T).logpdf(X))
        return -special.logsumexp(np.column_stack(columns), axis=1).mean()

    return nll, {"w": rng.normal(size=3), "mu": rng.normal(size=(3, 3)), "chol": rng.normal(0, 0.2, (3, 6))}


def aftershocks(rng):
    catalogue = pd.DataFrame({"t": np.sort(rng.uniform(0, 365, 300)), "mag": 3 + rng.exponential(0.5, 300)})

    def nll(theta):
        mu, K, alpha, c, p = theta
        t, m = catalogue.t.to_numpy(), catalogue.mag.to_numpy()
        productivity = K * np.exp(alpha * (m - m.min()))
        ll = 0
        for i in range(len(t)):
            ll += np.log(mu + np.sum(productivity[:i] / (t[i] - t[:i] + c) ** p))
        return mu * 365 + np.sum(productivity * (c ** (1 - p) - (365 - t + c) ** (1 - p))) / (p - 1) - ll

    return nll, np.array([0.5, 0.02, 1.0, 0.05, 1.2])


def heckman_selection(rng):
    n = 80
    df = pd.DataFrame({"educ": rng.normal(size=n), "kids": rng.poisson(1.0, n)})
    df["works"] = 0.5 + 0.6 * df.educ - 0.4 * df.kids + rng.normal(size=n) > 0
    df["wage"] = np.where(df.works, 1 + 0.5 * df.educ + rng.normal(size=n), np.nan)

    def objective(theta):
        gamma, beta, (log_sigma, atanh_rho) = np.split(theta, [3, 5])
        sigma, rho = np.exp(log_sigma), np.tanh(atanh_rho)
        index = gamma[0] + df[["educ", "kids"]] @ gamma[1:]
        seen = df[df.works]
        resid = seen.wage - beta[0] - beta[1] * seen.educ
        ll = stats.norm.logcdf(-index[~df.works]).sum()
        ll += stats.norm.logpdf(resid, scale=sigma).sum()
        ll += stats.norm.logcdf((index[df.works] + rho * resid / sigma) / np.sqrt(1 - rho**2)).sum()
        return -ll

    return objective, np.array([0.3, 0.4, -0.2, 0.8, 0.3, 0.1, 0.2])


def n_mixture_abundance(rng):
    forest = rng.normal(size=15)
    counts = rng.binomial(rng.poisson(np.exp(1.2 + 0.4 * forest))[:, None], 0.5, size=(15, 3))
    K = 30

    def objective(par):
        lam = np.exp(par[0] + par[1] * forest)
        p = special.expit(par[2])
        size = np.exp(par[3])
        nll = 0
        for i, y in enumerate(counts):
            N = np.arange(y.max(), K + 1)
            prior = stats.nbinom.pmf(N, size, size / (size + lam[i]))
            detect = np.prod(stats.binom.pmf(y[:, np.newaxis], N, p), axis=0)
            nll -= np.log(np.dot(prior, detect))
        return nll

    return objective, np.array([1.0, 0.2, 0.1, 1.5])


def polychoric_correlation(rng):
    table = np.array([[22, 10, 3], [9, 25, 12], [2, 11, 26]])

    def objective(par):
        rho = np.tanh(par[0])
        rows = np.concatenate(([-8.0], par[1:3], [8.0]))
        cols = np.concatenate(([-8.0], par[3:5], [8.0]))
        mvn = stats.multivariate_normal(mean=[0, 0], cov=[[1, rho], [rho, 1]])
        F = np.array([[mvn.cdf([r, c]) for c in cols] for r in rows])
        cells = np.diff(np.diff(F, axis=0), axis=1)
        return -np.sum(table * np.log(np.maximum(cells, 1e-12)))

    return objective, np.array([0.5, -0.5, 0.4, -0.6, 0.45])


def frailty_interval_censored(rng):
    n = 48
    data = pd.DataFrame({"clinic": rng.choice(list("ABCDEF"), n), "treated": rng.integers(0, 2, n)})
    data["left"] = np.floor(rng.weibull(1.4, n) * 4) + 0.5
    data["right"] = data["left"] + 1
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)

    def objective(theta):
        shape, scale, sd = np.exp(theta[:3])
        d = data.assign(eta=theta[3] * data["treated"])
        per_node = []
        for z in nodes:
            dist = stats.weibull_min(shape, scale=scale * np.exp(-(d["eta"] + sd * z) / shape))
            d["ll"] = np.log(dist.sf(d["left"]) - dist.sf(d["right"]))
            per_node.append(d.groupby("clinic")["ll"].sum())
        by_clinic = pd.concat(per_node, axis=1)
        return -special.logsumexp(by_clinic.values, b=weights / weights.sum(), axis=1).sum()

    return objective, np.array([0.3, 1.5, -1.2, 0.1])


def wind_direction_copula(rng):
    direction = rng.vonmises(0.6, 2.0, 50)
    speed = rng.gamma(4.0, 1.5 + 0.3 * cos(direction))

    def objective(p):
        mu, kappa, shape, scale, rho, nu = p[0], exp(p[1]), exp(p[2]), exp(p[3]), np.tanh(p[4]), 2 + exp(p[5])
        marginals = [stats.vonmises(kappa, loc=mu), stats.gamma(shape, scale=scale)]
        ll = sum(m.logpdf(x).sum() for m, x in zip(marginals, (direction, speed)))
        u = np.column_stack([stats.rankdata(direction) / 51, marginals[1].cdf(speed)])
        z = stats.t.ppf(u, nu)
        joint = stats.multivariate_t(shape=[[1, rho], [rho, 1]], df=nu)
        ll += np.sum(joint.logpdf(z) - stats.t.logpdf(z, df=nu).sum(axis=1))
        return -ll

    return objective, np.array([0.5, 0.6, 1.3, 0.5, 0.1, 1.4])


def graded_response_items(rng):
    answers = rng.integers(0, 4, (30, 3))
    patterns, freq = np.unique(answers, axis=0, return_counts=True)
    ability, w = special.roots_hermitenorm(11)

    def objective(par):
        par = np.reshape(par, (3, 4), order="F")
        slope = par[:, 0]
        cuts = np.cumsum(np.hstack([par[:, [1]], exp(par[:, 2:])]), axis=1)
        above = stats.logistic.cdf(slope[:, None, None] * (ability - cuts[..., None]))
        above = np.pad(above, [(0, 0), (1, 1), (0, 0)], constant_values=[(0, 0), (1, 0), (0, 0)])
        prob = -np.diff(above, axis=1)
        like = np.take_along_axis(prob, patterns.T[:, :, None], axis=1).prod(axis=0)
        prior = stats.lognorm.logpdf(slope, 0.5).sum()
        return -(freq @ log(like @ w / sqrt(2 * pi))) - prior

    return objective, np.array([1.0, 0.8, 1.2, -1.0, -0.9, -1.1, 0.0, 0.1, -0.1, 0.05, -0.05, 0.2])


def spatial_lag_tobit(rng):
    xy = rng.random((25, 2))
    x = rng.normal(size=25)
    y = np.maximum(0.5 + x + rng.normal(size=25), 0)

    def objective(theta):
        b0, b1, rho, reach, sd = theta
        W = np.exp(-cdist(xy, xy) / reach) - np.eye(len(y))
        W = W / W.sum(axis=1)[:, np.newaxis]
        S = linalg.inv(np.identity(len(y)) - rho * W)
        mu, scale = S @ (b0 + b1 * x), sd * np.sqrt(np.einsum("ij,ij->i", S, S))
        ll = np.where(y > 0, stats.norm.logpdf(y, mu, scale), stats.norm.logcdf(0, mu, scale))
        return -ll.sum() - stats.beta.logpdf((rho + 1) / 2, 2, 2)

    return objective, np.array([0.4, 0.9, 0.2, 0.3, 1.1])


def synthetic_likelihood_g_and_k(rng):
    z = rng.normal(size=60)
    data = 3 + rng.standard_t(5, 20)

    def objective(p):
        A, B, g, k = p
        sample = A + B * (1 + 0.8 * np.tanh(g * z / 2)) * (1 + z**2) ** k * z
        kde = stats.gaussian_kde(sample, bw_method="silverman")
        octiles = np.quantile(sample, np.arange(1, 8) / 8)
        return -np.sum(kde.logpdf(data)) + (octiles[3] - np.median(data)) ** 2

    return objective, np.array([2.9, 1.0, 0.2, 0.1])


def ordered_probit(rng):
    df = pd.DataFrame(
        {"age": rng.normal(size=40), "income": rng.normal(size=40), "rating": rng.integers(0, 4, 40)}
    )

    def nll(theta):
        beta = pd.Series(theta[:2], index=["age", "income"])
        cuts = np.r_[-np.inf, np.cumsum(np.r_[theta[2], np.exp(theta[3:])]), np.inf]
        eta = df[["age", "income"]].dot(beta)
        upper = stats.norm.cdf(cuts[df.rating + 1] - eta)
        lower = stats.norm.cdf(cuts[df.rating] - eta)
        return -np.log(np.clip(upper - lower, 1e-12, None)).sum()

    return nll, np.array([0.2, -0.1, -0.7, -0.3, -0.2])


def t_copula_fit(rng):
    raw = rng.multivariate_normal([0, 0, 0], [[1, 0.5, 0.2], [0.5, 1, 0.3], [0.2, 0.3, 1]], 25)
    u = stats.rankdata(raw, axis=0) / 26

    def nll(p):
        nu = 2 + np.exp(p[-1])
        L = np.eye(3)
        L[np.tril_indices(3, -1)] = p[:3]
        L /= np.linalg.norm(L, axis=1, keepdims=True)
        z = stats.t.ppf(u, nu)
        joint = stats.multivariate_t(np.zeros(3), L @ L.T, df=nu).logpdf(z)
        return -(joint - stats.t.logpdf(z, nu).sum(axis=1)).sum()

    return nll, np.array([0.4, 0.1, 0.2, 1.0])


def random_intercept_logit(rng):
    data = pd.DataFrame(
        {"clinic": np.repeat(list("abcde"), 6), "x": rng.normal(size=30), "y": rng.integers(0, 2, 30)}
    )
    nodes, weights = hermite_e.hermegauss(5)

    def nll(par):
        b0, b1, log_sd = par
        d = data.assign(eta=lambda f: b0 + b1 * f["x"])
        columns = {}
        for k, z in enumerate(nodes):
            d["ll"] = stats.bernoulli.logpmf(d["y"], special.expit(d["eta"] + np.exp(log_sd) * z))
            columns[k] = d.groupby("clinic")["ll"].sum()
        table = pd.DataFrame(columns)
        return -special.logsumexp(table.values, b=weights / weights.sum(), axis=1).sum()

    return nll, np.array([0.1, 0.4, -0.3])


def flood_gev_with_censoring(rng):
    peaks = stats.genextreme.rvs(-0.1, 100, 20, size=30, random_state=rng)
    year = np.linspace(-1, 1, 30)

    def neg_log_posterior(p):
        mu = np.polyval(p[:2], year) * 100
        scale, shape = np.exp(p[2]), p[3]
        dist = stats.genextreme(-shape, loc=mu, scale=scale)
        ll = np.where(peaks < 90, dist.logcdf(90), dist.logpdf(peaks))
        if not np.all(np.isfinite(ll)):
            return np.inf
        prior = stats.beta(6, 9, loc=-0.5).logpdf(shape)
        q100 = stats.genextreme.isf(0.01, -shape, mu[-1], scale)
        return -(ll.sum() + prior + stats.lognorm.logpdf(q100, 0.3, scale=220))

    return neg_log_posterior, np.array([0.02, 1.0, 3.0, 0.08])


LARGE = (
    zero_inflated_counts,
    hidden_markov,
    cox_regression,
    gaussian_process,
    multinomial_choice,
    item_response,
    seasonal_smoothing,
    gaussian_mixture,
    aftershocks,
)
