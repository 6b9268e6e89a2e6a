import cmath
import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy as sp
import scipy.fft
import scipy.linalg
from numpy import exp, log, pi, sqrt
from scipy import integrate, interpolate, optimize, special, stats
from scipy.interpolate import CubicSpline


def gjr_garch(rng):
    returns = pd.Series(rng.standard_t(6, 2500))

    def nll(params):
        mu, omega, alpha, gamma, beta, nu = params
        if alpha + gamma / 2 + beta >= 1 or omega <= 0:
            return 1e10
        eps = returns.values - mu
        sigma2 = np.zeros_like(eps)
        sigma2[0] = np.var(eps)
        for t in range(1, len(eps)):
            sigma2[t] = omega + alpha * eps[t - 1] ** 2 + beta * sigma2[t - 1]
            if eps[t - 1] < 0:
                sigma2[t] += gamma * eps[t - 1] ** 2
        scale = np.sqrt(sigma2 * (nu - 2) / nu)
        return -np.sum(stats.t.logpdf(eps / scale, df=nu) - np.log(scale))

    return nll, np.array([0.02, 0.2, 0.05, 0.06, 0.8, 7.0])


def yield_curve(rng):
    @dataclass
    class Bond:
        maturity: float
        coupon: float
        price: float

        def cashflows(self):
            times = np.arange(self.maturity, 0, -0.5)[::-1]
            flows = np.full(len(times), self.coupon / 2)
            flows[-1] += 100
            return times, flows

    bonds = [Bond(rng.uniform(1, 29), rng.uniform(1, 6), rng.uniform(90, 110)) for _ in range(40)]
    knots = [0, 1, 2, 5, 10, 20, 30]

    def error(rates):
        curve = CubicSpline(knots, rates, bc_type="natural")
        errors = []
        for bond in bonds:
            t, cf = bond.cashflows()
            errors.append((np.dot(cf, np.exp(-curve(t) * t)) - bond.price) / bond.maturity)
        return np.mean(np.square(errors)) + 10 * np.sum(curve(knots, 2) ** 2)

    return error, np.linspace(0.02, 0.045, 7)


def heston_calibration(rng):
    quotes = [(K, T, max(100 - K, 0) + 6 * T) for K in (90, 95, 100, 105, 110) for T in (0.5, 1.0)]

    def char(u, T, kappa, theta, xi, rho, v0):
        b = kappa - 1j * rho * xi * u
        d = np.sqrt(b**2 + xi**2 * (1j * u + u**2))
        g, e = (b - d) / (b + d), np.exp(-d * T)
        C = kappa * theta / xi**2 * ((b - d) * T - 2 * np.log((1 - g * e) / (1 - g)))
        return np.exp(C + v0 * (b - d) / xi**2 * (1 - e) / (1 - g * e))

    def price(K, T, p):
        def integrand(u):
            return (np.exp(1j * u * np.log(100 / K)) * char(u - 0.5j, T, *p)).real / (u * u + 0.25)

        return 100 - math.sqrt(100 * K) / math.pi * integrate.quad(integrand, 0, 100, limit=200)[0]

    def error(p):
        return sum((price(K, T, p) - quote) ** 2 for K, T, quote in quotes)

    return error, np.array([1.5, 0.04, 0.4, -0.6, 0.05])


def american_puts(rng):
    market = pd.DataFrame({"strike": np.linspace(90, 110, 3), "iv": rng.uniform(0.2, 0.3, 3)})

    def black_scholes_put(K, sigma):
        d1 = (math.log(100 / K) + 0.03 + sigma**2 / 2) / sigma
        return K * math.exp(-0.03) * stats.norm.cdf(sigma - d1) - 100 * stats.norm.cdf(-d1)

    def tree(K, sigma, steps=12):
        u = math.exp(sigma * math.sqrt(1 / steps))
        q = (math.exp(0.03 / steps) - 1 / u) / (u - 1 / u)
        S = 100 * u ** np.arange(-steps, steps + 1, 2)
        V = np.maximum(K - S, 0)
        for _ in range(steps):
            S = S[:-1] * u
            V = np.maximum(K - S, math.exp(-0.03 / steps) * (q * V[1:] + (1 - q) * V[:-1]))
        return V[0]

    def implied(K, value):
        return optimize.brentq(lambda s: black_scholes_put(K, s) - value, 0.01, 2.0)

    def error(p):
        total = 0
        for row in market.itertuples():
            k = math.log(row.strike / 100)
            total += (implied(row.strike, tree(row.strike, p[0] + p[1] * k + p[2] * k * k)) - row.iv) ** 2
        return total

    return error, np.array([0.22, -0.1, 0.3])


def asian_option_hedge(rng):
    def variance(p):
        sigma, rate, hedge = p
        noise = np.random.default_rng(42).standard_normal((50, 2000))
        paths = np.full((51, 2000), 100.0)
        for t in range(50):
            paths[t + 1] = paths[t] * np.exp(
                (rate - sigma**2 / 2) / 50 + sigma * math.sqrt(1 / 50) * noise[t]
            )
        payoff = np.logaddexp(paths.mean(axis=0) - 100, 0) * math.exp(-rate)
        return np.var(payoff - hedge * (paths[-1] - 100)) + stats.skew(payoff)

    return variance, np.array([0.2, 0.03, 0.3])


def credit_bootstrap(rng):
    class Curve:
        def __init__(self, pillars, hazards):
            self.pillars, self.hazards = pillars, hazards

        def survival(self, t):
            total, start = 0.0, 0.0
            for end, hazard in zip(self.pillars, self.hazards, strict=True):
                total += hazard * (min(t, end) - start)
                if t <= end:
                    break
                start = end
            return math.exp(-total)

    quotes = {1: 60, 3: 85, 5: 110, 7: 120, 10: 130}

    def error(hazards):
        curve, total = Curve(sorted(quotes), hazards), 0
        for tenor, quote in quotes.items():
            dates = [0.25 * k for k in range(1, 4 * tenor + 1)]
            annuity = sum(0.25 * math.exp(-0.03 * t) * curve.survival(t) for t in dates)
            loss = sum(math.exp(-0.03 * t) * (curve.survival(t - 0.25) - curve.survival(t)) for t in dates)
            total += (1e4 * 0.6 * loss / annuity - quote) ** 2
        return total

    return error, np.full(5, 0.02)


def dynamic_correlation(rng):
    returns = pd.DataFrame(rng.normal(size=(600, 3)), columns=["equity", "bonds", "gold"])

    def nll(p):
        z = ((returns - returns.mean()) / returns.std()).values
        Qbar = np.cov(z, rowvar=False)
        Q, total = Qbar.copy(), 0
        for row in z:
            d = np.diag(1 / np.sqrt(np.diag(Q)))
            C = d @ Q @ d
            total += np.log(np.linalg.det(C)) + row @ np.linalg.inv(C) @ row
            Q = (1 - p[0] - p[1]) * Qbar + p[0] * np.outer(row, row) + p[1] * Q
        return total / 2

    return nll, np.array([0.04, 0.85])


def local_volatility(rng):
    S = np.linspace(0, 200, 101)
    strikes, prices = np.array([80, 90, 100, 110, 120]), np.array([22.0, 14.5, 8.6, 4.7, 2.3])

    def error(vols):
        sigma = interpolate.PchipInterpolator([0, 80, 100, 120, 200], vols)(S)
        a = 0.5 * sigma**2 * S**2 / 4 * 0.02
        bands = np.zeros((3, S.size))
        bands[0, 2:], bands[1], bands[2, :-2] = -a[1:-1], 1, -a[1:-1]
        bands[1, 1:-1] += 2 * a[1:-1]
        C = np.clip(100 - S, 0, None)
        for _ in range(50):
            C = scipy.linalg.solve_banded((1, 1), bands, C)
        return np.sum((np.interp(strikes, S, C) - prices) ** 2)

    return error, np.array([0.4, 0.3, 0.24, 0.19, 0.12])


def cds_hazard_curve(rng):
    tenors = [1, 3, 5, 7]
    quotes = dict(zip(tenors, [60e-4, 95e-4, 130e-4, 150e-4]))
    recovery, r = 0.4, 0.03

    def survival(t, hazards):
        knots = np.r_[0, tenors]
        cumulative = np.r_[0, np.cumsum(hazards * np.diff(knots))]
        return np.exp(-interpolate.interp1d(knots, cumulative, fill_value="extrapolate")(t))

    def objective(x):
        hazards = np.exp(x)
        errors = []
        for T, quote in quotes.items():
            t = np.arange(0, T + 0.01, 0.25)
            Q = survival(t, hazards)
            disc = np.exp(-r * t[1:])
            premium = 0.25 * np.sum(disc * (Q[1:] + Q[:-1]) / 2)
            protection = (1 - recovery) * np.sum(disc * -np.ediff1d(Q))
            errors.append(1e4 * (protection / premium - quote))
        return np.mean(np.square(errors)) + 0.1 * np.var(np.diff(x))

    return objective, np.log([0.012, 0.02, 0.027, 0.03])


def kmv_asset_volatility(rng):
    equity = 30 * np.exp(np.cumsum(rng.normal(0, 0.03, 12)))
    debt, r, T, dt = 70.0, 0.02, 1.0, 1 / 52

    def d1(V, sigma):
        return (np.log(V / debt) + (r + sigma**2 / 2) * T) / (sigma * math.sqrt(T))

    def call(V, sigma):
        d = d1(V, sigma)
        return V * special.ndtr(d) - debt * math.exp(-r * T) * special.ndtr(d - sigma * math.sqrt(T))

    def objective(params):
        mu, sigma = params
        if sigma <= 0:
            return np.inf
        V = np.array([optimize.brentq(lambda v: call(v, sigma) - E, E, E + 2 * debt) for E in equity])
        returns = np.diff(np.log(V))
        ll = stats.norm((mu - sigma**2 / 2) * dt, sigma * np.sqrt(dt)).logpdf(returns).sum()
        return -(ll - np.log(V[1:]).sum() - special.log_ndtr(d1(V[1:], sigma)).sum())

    return objective, np.array([0.05, 0.12])


def cev_smile(rng):
    S, r = 100.0, 0.02
    quotes = [(90, 0.5, 12.9), (100, 0.5, 6.3), (110, 0.5, 2.4), (95, 1.0, 11.9), (105, 1.0, 6.7)]

    def price(K, T, sigma, beta):
        delta = sigma * S ** (1 - beta)
        v = delta**2 / (2 * r * (beta - 1)) * math.expm1(2 * r * (beta - 1) * T)
        a = (K * math.exp(-r * T)) ** (2 * (1 - beta)) / ((1 - beta) ** 2 * v)
        b = 1 / (1 - beta)
        c = S ** (2 * (1 - beta)) / ((1 - beta) ** 2 * v)
        return S * stats.ncx2.sf(a, b + 2, c) - K * math.exp(-r * T) * stats.ncx2.cdf(c, b, a)

    def objective(x):
        assert 0 < x[1] < 1, "beta out of range"
        return math.fsum((price(K, T, *x) / mid - 1) ** 2 for K, T, mid in quotes)

    return objective, np.array([0.22, 0.4])


def vol_target_overlay(rng):
    days = pd.bdate_range("2021-01-04", periods=90)
    rets = pd.DataFrame(rng.normal(4e-4, 0.01, (90, 3)), index=days, columns=["eq", "bond", "gold"])

    def objective(x):
        w = pd.Series(special.softmax(x[:3]), index=rets.columns)
        base = rets.mul(w, axis=1).sum(axis=1)
        vol = base.pow(2).ewm(halflife=x[3]).mean().pow(0.5) * np.sqrt(252)
        leverage = (x[4] / vol).clip(upper=2.0).shift(1).fillna(1.0)
        net = leverage * base - 2e-4 * leverage.diff().abs().fillna(0)
        wealth = (1 + net).cumprod()
        ulcer = np.sqrt(((wealth / wealth.cummax() - 1) ** 2).mean())
        monthly = net.resample("ME").sum()
        return -monthly.mean() / monthly.std() + 10 * ulcer

    return objective, np.array([0.2, 0.1, -0.3, 10.0, 0.1])


def variance_gamma_fft(rng):
    S0, r, T, N, eta, damp = 100.0, 0.01, 0.5, 256, 0.25, 1.5
    strikes = np.array([85, 95, 100, 105, 115])
    market = np.array([16.6, 8.7, 5.6, 3.3, 0.95])

    def objective(params):
        sigma, nu, theta = map(float, params)
        omega = log(1 - theta * nu - sigma**2 * nu / 2) / nu
        cf = lambda u: (
            exp(1j * u * (r + omega) * T)
            * np.power(1 - 1j * u * theta * nu + sigma**2 * nu * u**2 / 2, -T / nu)
        )
        v = eta * np.arange(N)
        k = 2 * pi / (N * eta) * (np.arange(N) - N / 2)
        psi = exp(-r * T) * cf(v - (damp + 1) * 1j) / (damp**2 + damp - v**2 + 1j * (2 * damp + 1) * v)
        psi[0] /= 2
        calls = S0 * exp(-damp * k) / pi * sp.fft.fft(exp(-1j * v * k[0]) * psi * eta).real
        near = np.abs(k) < 0.6
        spline = interpolate.splrep(k[near], calls[near], s=0)
        return sqrt(np.mean((interpolate.splev(log(strikes / S0), spline) - market) ** 2))

    return objective, np.array([0.2, 0.3, -0.12])


def mortgage_pool_prepayment(rng):
    pools = pd.DataFrame({"coupon": [0.045, 0.055, 0.065], "age": [6, 20, 40], "price": [99.2, 101.0, 102.1]})
    months = np.arange(1, 61)

    def objective(x):
        base, refi, steep, spread = x
        errors = {}
        for pool in pools.itertuples():
            c = pool.coupon / 12
            cpr = np.minimum((pool.age + months) / 30, 1) * (
                base + refi * np.arctan(steep * (pool.coupon - 0.05))
            )
            cf = pd.DataFrame({"smm": 1 - (1 - cpr) ** (1 / 12)}, index=months)
            cf["sched"] = ((1 + c) ** 60 - (1 + c) ** months) / ((1 + c) ** 60 - 1)
            cf["balance"] = 100 * cf.sched * (1 - cf.smm).cumprod()
            cf["opening"] = cf.balance.shift(fill_value=100.0)
            cf["cash"] = cf.opening * (1 + c) - cf.balance
            errors[pool.Index] = cf.cash.dot((1 + (0.04 + spread) / 12) ** -cf.index.to_numpy()) - pool.price
        return pd.Series(errors).pow(2).sum()

    return objective, np.array([0.1, 0.05, 80.0, 0.008])


def american_put_dividend(rng):
    spot, r, steps = 50.0, 0.04, 15
    quotes = {(48, 0.5): 2.6, (52, 0.5): 4.7, (50, 1.0): 4.9}

    def objective(x):
        sigma, q = x
        total = 0
        for (K, T), mid in quotes.items():
            dt = T / steps
            u = math.exp(sigma * math.sqrt(dt))
            p = (math.exp((r - q) * dt) - 1 / u) / (u - 1 / u)
            S = spot * u ** np.arange(-steps, steps + 1, 2)
            V = np.maximum(K - S, 0)
            while V.size > 1:
                S = S[:-1] * u
                V = np.maximum(math.exp(-r * dt) * (p * V[1:] + (1 - p) * V[:-1]), K - S)
            total += (V.item() - mid) ** 2
        return total

    return objective, np.array([0.27, 0.015])


def cross_sectional_momentum(rng):
    panel = pd.DataFrame(
        {
            "month": np.repeat(np.arange(8), 6),
            "mom": rng.normal(size=48),
            "value": rng.normal(size=48),
            "ret": rng.normal(0, 0.05, 48),
        }
    )
    panel["ticker"] = np.tile(list("ABCDEF"), 8)

    def objective(x):
        df = panel.copy()
        df["score"] = np.tanh(x[0] * df["mom"] + x[1] * df["value"] + x[2] * df["mom"] * df["value"])
        df["w"] = df.groupby("month")["score"].transform(lambda s: (s - s.mean()) / s.abs().sum())
        weights = df.pivot(index="month", columns="ticker", values="w")
        turnover = weights.diff().abs().sum(axis=1)
        pnl = (df["w"] * df["ret"]).groupby(df["month"]).sum() - 0.001 * turnover
        return -pnl.mean() / pnl.std() + 0.1 * pnl.skew() ** 2

    return objective, np.array([0.6, 0.3, -0.2])


def merton_implied_vols(rng):
    S, r, T = 100.0, 0.02, 0.5
    quotes = {90: 0.26, 100: 0.23, 110: 0.22}

    def bs(K, vol, rate):
        d1 = (math.log(S / K) + (rate + vol**2 / 2) * T) / (vol * math.sqrt(T))
        return S * stats.norm.cdf(d1) - K * math.exp(-rate * T) * stats.norm.cdf(d1 - vol * math.sqrt(T))

    def error(p):
        sigma, lam, m, v = p
        k = np.exp(m + v**2 / 2) - 1
        n = np.arange(8)
        w = stats.poisson.pmf(n, lam * (1 + k) * T)
        total = 0
        for K, market in quotes.items():
            price = sum(
                w[i] * bs(K, np.sqrt(sigma**2 + i * v**2 / T), r - lam * k + i * np.log1p(k) / T) for i in n
            )
            iv = optimize.brentq(lambda s: bs(K, s, r) - price, 0.01, 2.0)
            total += (iv - market) ** 2
        return 1e4 * total

    return error, np.array([0.18, 0.6, -0.1, 0.15])


def momentum_sortino(rng):
    days = pd.bdate_range("2020-01-01", periods=70)
    returns = pd.DataFrame(rng.normal(4e-4, 0.01, (70, 3)), index=days, columns=["SPY", "TLT", "GLD"])

    def objective(x):
        trend = returns.ewm(halflife=x[3]).mean()
        vol = returns.rolling(10).std()
        position = np.tanh(trend / vol * x[4]).mul(x[:3], axis=1).shift(1)
        pnl = (position * returns).sum(axis=1) - 1e-4 * position.diff().abs().sum(axis=1)
        pnl = pnl.iloc[12:]
        wealth = (1 + pnl).cumprod()
        drawdown = (1 - wealth / wealth.cummax()).max()
        weekly = pnl.resample("W").sum()
        return -weekly.mean() / np.sqrt((weekly.clip(upper=0) ** 2).mean()) + drawdown

    return objective, np.array([0.5, 0.3, 0.2, 6.0, 2.0])


def heston_by_quadrature(rng):
    S0, r, T = 1.0, 0.01, 1.0
    market = [(0.9, 0.145), (1.05, 0.058)]

    def cf(u, v0, kappa, theta, xi, rho):
        b = kappa - 1j * rho * xi * u
        d = cmath.sqrt(b * b + xi**2 * (u * u + 1j * u))
        g = (b - d) / (b + d)
        e = cmath.exp(-d * T)
        C = kappa * theta / xi**2 * ((b - d) * T - 2 * cmath.log((1 - g * e) / (1 - g)))
        return cmath.exp(C + v0 * (b - d) / xi**2 * (1 - e) / (1 - g * e))

    def sse(p):
        errors = []
        for K, quote in market:
            k = np.log(S0 / K) + r * T
            value, _ = integrate.quad(
                lambda u: (np.exp(1j * u * k) * cf(u - 0.5j, *p)).real / (u * u + 0.25), 0, 100, limit=200
            )
            errors.append(S0 - np.sqrt(S0 * K) * np.exp(-r * T / 2) / np.pi * value - quote)
        feller = max(0, p[3] ** 2 - 2 * p[1] * p[2])
        return 1e4 * math.fsum(e * e for e in errors) + feller**2

    return sse, np.array([0.04, 1.5, 0.05, 0.5, -0.6])


def forward_curve_from_bonds(rng):
    pillars = np.array([0, 1, 2, 5, 10.0])
    bonds = pd.DataFrame(
        {"maturity": [1, 3, 5, 8], "coupon": [2.0, 2.5, 3.0, 3.5], "price": [99.6, 99.1, 99.4, 100.2]}
    )

    def objective(fwd_percent):
        forward = interpolate.PchipInterpolator(pillars, fwd_percent / 100)
        integral = forward.antiderivative()

        def price(row):
            times = np.arange(0.5, row.maturity + 0.25, 0.5)
            discount = np.exp(-integral(times))
            return row.coupon / 2 * discount.sum() + 100 * discount[-1]

        model = bonds.apply(price, axis=1)
        rough = np.trapezoid(forward.derivative(2)(np.linspace(0.1, 9.9, 20)) ** 2, dx=0.5)
        return np.average((model - bonds.price) ** 2, weights=1 / bonds.maturity) + 1e3 * rough

    return objective, np.array([2.0, 2.6, 3.0, 3.6, 3.9])


LARGE = (
    gjr_garch,
    yield_curve,
    heston_calibration,
    american_puts,
    asian_option_hedge,
    credit_bootstrap,
    dynamic_correlation,
    local_volatility,
)
