import itertools
import math
from collections import namedtuple
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.linalg as sla
from numpy import exp, log
from scipy import integrate, interpolate, linalg, optimize, signal, special, stats


def drawdown_portfolio(rng):
    R = rng.normal(4e-4, 0.01, (2500, 30))

    def loss(z):
        w = special.softmax(z)
        r = R @ w
        wealth = np.cumprod(1 + r)
        drawdown = 1 - wealth / np.maximum.accumulate(wealth)
        var = np.percentile(r, 5)
        cvar = -r[r <= var].mean()
        sharpe = r.mean() / r.std(ddof=1) * math.sqrt(252)
        return -sharpe + 5 * drawdown.max() + 20 * cvar

    return loss, rng.normal(size=30)


def repeated_dosing(rng):
    doses = {0: 100.0, 120: 100.0, 240: 50.0, 360: 50.0}
    t_obs = np.sort(rng.uniform(1, 47, 24))
    c_obs = rng.lognormal(0.5, 0.3, 24)

    def rhs(y, ka, vmax, km, q, v1, v2):
        gut, central, tissue = y
        c = central / v1
        exchange = q * (c - tissue / v2)
        return np.array([-ka * gut, ka * gut - vmax * c / (km + c) - exchange, exchange])

    def objective(log_params):
        p = np.exp(log_params)
        y, dt, conc = np.zeros(3), 0.1, []
        for step in range(480):
            if step in doses:
                y[0] += doses[step]
            k1 = rhs(y, *p)
            k2 = rhs(y + dt / 2 * k1, *p)
            k3 = rhs(y + dt / 2 * k2, *p)
            k4 = rhs(y + dt * k3, *p)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            conc.append(y[1] / p[4])
        pred = np.interp(t_obs, dt * np.arange(1, 481), conc)
        return np.sum((np.log(pred) - np.log(c_obs)) ** 2)

    return objective, np.log([1.2, 12.0, 3.0, 4.0, 20.0, 40.0])


def tumour_growth(rng):
    Params = namedtuple("Params", "growth capacity kill ke ktr")
    days = np.arange(0, 29, 2.0)
    volumes = 100 * np.exp(0.05 * days + rng.normal(0, 0.1, days.size))

    def model(t, y, p):
        drug, live, dying = y
        dydt = np.empty(3)
        dydt[0] = -p.ke * drug
        dydt[1] = p.growth * live * np.log(p.capacity / (live + dying)) - p.kill * drug * live
        dydt[2] = p.kill * drug * live - p.ktr * dying
        return dydt

    def error(x):
        sol = integrate.solve_ivp(
            model, (0, days[-1]), [10, 100, 0], t_eval=days, args=(Params(*x),), rtol=1e-9, atol=1e-9
        )
        if not sol.success:
            return 1e6
        return np.sum(np.log(sol.y[1:].sum(axis=0) / volumes) ** 2)

    return error, np.array([0.05, 2000, 0.02, 0.3, 0.4])


def receptor_binding(rng):
    totals = np.logspace(-2, 2, 25)
    measured = totals / (1 + totals) + rng.normal(0, 0.02, 25)

    def balance(log_free, ligand, p):
        L, R, B = np.exp(log_free)
        return [
            L + L * R / p["Kd"] - ligand,
            R + L * R / p["Kd"] + B * R / p["Ki"] - 1,
            B + B * R / p["Ki"] - 2,
        ]

    def error(p):
        guess, bound = np.log([0.01, 0.5, 1.0]), []
        for ligand in totals:
            guess = optimize.fsolve(balance, guess, args=(ligand, p), xtol=1e-11)
            bound.append(np.exp(guess[0] + guess[1]) / p["Kd"])
        return special.huber(0.05, p["scale"] * np.asarray(bound) - measured).sum()

    return error, {"Kd": 0.7, "Ki": 3.0, "scale": 1.1}


def infusion_protocol(rng):
    times = np.array([0.5, 1, 2, 3, 4.5, 6, 8, 12, 18, 24])
    observed = np.array([2.1, 3.6, 5.2, 3.9, 2.4, 1.7, 1.0, 0.6, 0.3, np.nan])

    def derivatives(a, t, cl, v, k12, k21):
        rate = 50.0 if t < 2 else 0.0
        return [rate - (cl / v + k12) * a[0] + k21 * a[1], k12 * a[0] - k21 * a[1]]

    def nll(x):
        amounts = integrate.odeint(
            derivatives, [0, 0], np.insert(times, 0, 0), args=tuple(x[:4]), rtol=1e-11, atol=1e-11
        )
        conc = amounts[1:, 0] / x[1]
        sd = 0.05 + x[4] * conc
        censored = stats.norm.logcdf(0.2, conc, sd)
        return -np.where(np.isnan(observed), censored, stats.norm.logpdf(observed, conc, sd)).sum()

    return nll, np.array([4.0, 12.0, 0.3, 0.2, 0.15])


def sampling_design(rng):
    def concentration(t, ka, ke, v):
        return 100 * ka / (v * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    priors = rng.lognormal(np.log([1.5, 0.1, 20]), 0.2, (30, 3))

    def d_criterion(times):
        times = np.sort(times)
        scores = []
        for theta in priors:
            J = np.empty((len(times), 3))
            for k in range(3):
                bumped = theta.copy()
                bumped[k] *= 1.01
                J[:, k] = (concentration(times, *bumped) - concentration(times, *theta)) / 0.01
            scores.append(np.linalg.slogdet(J.T @ J)[1])
        return -np.mean(scores)

    return d_criterion, np.array([8.0, 0.5, 2.0, 20.0, 4.0])


def event_driven_dosing(rng):
    records = pd.DataFrame({"TIME": np.cumsum(rng.uniform(0.5, 4, 40)), "EVID": np.arange(40) % 4 == 0})
    records["AMT"], records["DV"] = 100.0 * records.EVID, rng.lognormal(1, 0.3, 40)

    def objective(x):
        ka, cl, v, q, vp = np.exp(x)
        K = np.array([[-ka, 0, 0], [ka, -(cl + q) / v, q / vp], [0, q / v, -q / vp]])
        amounts, now, total = np.zeros(3), 0.0, 0.0
        for _, row in records.iterrows():
            amounts = scipy.linalg.expm(K * (row["TIME"] - now)).dot(amounts)
            now = row["TIME"]
            if row["EVID"]:
                amounts[0] += row["AMT"]
            else:
                total += math.log(amounts[1] / v / row["DV"]) ** 2
        return total

    return objective, np.log([1.0, 3.0, 25.0, 2.0, 40.0])


def drug_synergy(rng):
    @dataclass
    class Hill:
        ec50: float
        slope: float

        def dose_for(self, effect):
            return self.ec50 * (effect / (1 - effect)) ** (1 / self.slope)

    doses = [(a, b) for a in np.geomspace(0.1, 10, 6) for b in np.geomspace(0.3, 30, 6)]
    responders = rng.binomial(50, 0.5, len(doses))

    def effect(a, b, first, second, alpha):
        low, high = 1e-9, 1 - 1e-9

        def index(e):
            x, y = a / first.dose_for(e), b / second.dose_for(e)
            return math.log(x + y + alpha * x * y)

        return optimize.brentq(index, low, high, xtol=1e-14)

    def nll(p):
        first, second = Hill(**p["first"]), Hill(**p["second"])
        effects = [effect(a, b, first, second, p["alpha"]) for a, b in doses]
        return -stats.binom.logpmf(responders, 50, effects).sum()

    return nll, {"first": asdict(Hill(1.0, 1.2)), "second": asdict(Hill(4.0, 0.8)), "alpha": 0.5}


def d_optimal_sampling_times(rng):
    pop = {"ka": 1.3, "CL": 4.0, "V": 35.0}
    omega = np.diag([0.3, 0.1, 0.08])

    def conc(t, ka, CL, V):
        ke = CL / V
        return 100 * ka / (V * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    def objective(times):
        times = np.sort(times)
        f = conc(times, **pop)
        J = np.empty((len(times), len(pop)))
        for j, name in enumerate(pop):
            up = {**pop, name: pop[name] * 1.01}
            down = {**pop, name: pop[name] * 0.99}
            J[:, j] = (conc(times, **up) - conc(times, **down)) / 0.02
        V = J @ omega @ J.T + np.diagflat((0.05 + 0.1 * f) ** 2)
        fim = J.T @ linalg.solve(V, J, assume_a="pos")
        sign, logdet = np.linalg.slogdet(fim)
        return -logdet if sign > 0 else 1e10

    return objective, np.array([0.5, 6.0, 2.0, 12.0, 20.0])


def neutropenia_friberg(rng):
    days = np.array([0, 3, 6, 9, 12, 15, 21.0])
    anc = np.array([5.0, 4.6, 2.7, 1.6, 2.3, 4.1, 5.6])

    def rhs(y, t, ktr, gamma, slope, base):
        prol, *transit, circ = y
        drug = slope * 3.0 * math.exp(-0.9 * t)
        dy = [ktr * prol * ((1 - drug) * (base / circ) ** gamma - 1)]
        previous = prol
        for a in transit:
            dy.append(ktr * (previous - a))
            previous = a
        dy.append(ktr * (previous - circ))
        return dy

    def objective(logp):
        mtt, gamma, slope, base = np.exp(logp)
        sol = integrate.odeint(
            rhs, [base] * 5, days, args=(4 / mtt, gamma, slope, base), rtol=1e-10, atol=1e-10
        )
        return float(np.sum((special.boxcox(sol[:, -1], 0.2) - special.boxcox(anc, 0.2)) ** 2))

    return objective, np.log([5.0, 0.17, 0.4, 5.1])


def loewe_synergy_surface(rng):
    A, B = (g.ravel() for g in np.meshgrid([0.3, 1.0, 3.0], [0.5, 2.0, 8.0]))
    effect = (A + B / 2) / (1 + A + B / 2) + rng.normal(0, 0.02, A.size)

    def greco(E, a, b, ic_a, ic_b, ma, mb, alpha):
        odds = E / (1 - E)
        ta, tb = a / (ic_a * odds ** (1 / ma)), b / (ic_b * odds ** (1 / mb))
        return ta + tb + alpha * a * b / (ic_a * ic_b * odds ** (0.5 / ma + 0.5 / mb)) - 1

    def objective(p):
        pred = np.zeros_like(effect)
        for i in range(len(A)):
            sol = optimize.root_scalar(greco, args=(A[i], B[i], *p), bracket=[1e-6, 1 - 1e-6], xtol=1e-14)
            pred[i] = sol.root
        return special.huber(0.03, pred - effect).sum() * 1e3

    return objective, np.array([1.1, 1.8, 1.1, 0.9, 0.2])


def infusion_steady_state_target(rng):
    CL, V1, Q, V2, tau, mic = 4.5, 18.0, 6.0, 30.0, 8.0, 8.0
    K = np.array([[-(CL + Q) / V1, Q / V2], [Q / V1, -Q / V2]])

    def objective(x):
        dose, duration = 1000 * x[0], x[1]
        rate = np.array([dose / duration, 0.0])
        gain = sla.solve(K, (sla.expm(K * duration) - np.eye(2)) @ rate)
        trough = sla.solve(np.eye(2) - sla.expm(K * tau), sla.expm(K * (tau - duration)) @ gain)
        opts = dict(rtol=1e-10, atol=1e-10, dense_output=True)
        on = integrate.solve_ivp(lambda t, y: K @ y + rate, (0, duration), trough, **opts)
        peak = on.y[0, -1] / V1
        kill, _ = integrate.fixed_quad(lambda t: 1 / (1 + (mic * V1 / on.sol(t)[0]) ** 2), 0, duration, n=6)
        return -kill + 0.01 * (peak - 30) ** 2 + 0.05 * (trough[0] / V1 - 12) ** 2

    return objective, np.array([0.8, 2.0])


def ivivc_weibull_release(rng):
    t = np.linspace(0, 24, 49)
    t_obs = np.array([1, 2, 4, 6, 8, 12, 24.0])
    c_obs = np.array([0.4, 0.9, 1.4, 1.5, 1.3, 0.8, np.nan])
    lloq = 0.2

    def objective(p):
        td, b, n_transit, ke, cv = exp(p)
        released = -np.expm1(-((t[1:] / td) ** b))
        rate = np.diff(released, prepend=0.0)
        gut = special.gammainc(n_transit, 2.0 * t[1:])
        conc = 3.0 * np.convolve(rate, gut * exp(-ke * t[1:]))[:48]
        pred = interpolate.PchipInterpolator(t, np.r_[0, conc])(t_obs)
        sd = np.hypot(0.05, cv * pred)
        blq = np.isnan(c_obs)
        ll = np.nansum(-0.5 * ((c_obs - pred) / sd) ** 2) - log(sd[~blq]).sum()
        return -2 * (ll + stats.norm.logcdf(lloq, pred[blq], sd[blq]).sum())

    return objective, log([3.5, 1.3, 2.2, 0.13, 0.15])


def receptor_binding_titration(rng):
    ligand = np.logspace(-2, 1.5, 9)
    signal_obs = 0.1 + 0.8 * ligand / (ligand + 1.5)
    protein, probe, Kprobe = 1.0, 0.2, 0.3

    def objective(x):
        Kd = 10 ** x[0]
        active = x[1] * protein
        bound = []
        for L in ligand:
            a = Kprobe + Kd + probe + L - active
            b = Kd * (probe - active) + Kprobe * (L - active) + Kprobe * Kd
            roots = np.roots([1, a, b, -Kprobe * Kd * active])
            free = roots[np.isreal(roots)].real.max()
            bound.append(free / (Kprobe + free))
        fit = stats.linregress(bound, signal_obs)
        resid = signal_obs - (fit.intercept + fit.slope * np.asarray(bound))
        return 100 * resid.dot(resid) + (x[1] - 1) ** 2

    return objective, np.array([-0.6, 0.9])


def tumour_growth_dosing_cycles(rng):
    visits = [0, 21, 42, 63]
    size = [50.0, 43.0, 40.0, 41.0]

    def objective(logp):
        growth, kill, resistance, ke = np.exp(logp)

        def rhs(t, y):
            return [
                -ke * y[0],
                growth * y[1] * np.log(200 / y[1]) - kill * np.exp(-resistance * t) * y[0] * y[1],
            ]

        state, predicted = np.array([0.0, size[0]]), []
        for start, stop in itertools.pairwise(visits):
            state[0] += 10.0
            state = integrate.solve_ivp(rhs, (start, stop), state, method="LSODA", rtol=1e-10, atol=1e-10).y[
                :, -1
            ]
            predicted.append(state[1])
        return np.sum(np.log(np.divide(predicted, size[1:])) ** 2)

    return objective, np.log([0.005, 0.006, 0.02, 0.2])


def bioequivalence_sample_size(rng):
    def power(n, cv, ratio):
        se = np.sqrt(2 * np.log1p(cv**2) / n)
        df = n - 2
        crit = stats.t.ppf(0.95, df)
        upper, lower = (np.log(ratio) - np.log([1.25, 0.8])) / se
        return stats.nct.cdf(-crit, df, upper) - stats.nct.cdf(crit, df, lower)

    def objective(x):
        n, assay_spend = x
        cv = np.sqrt(0.2**2 + 0.02 / assay_spend)
        assurance = np.average([power(n, cv, r) for r in (0.92, 0.95, 1.0)], weights=[1, 2, 1])
        return n * (1 + 0.1 * assay_spend) + 300 * (1 - assurance)

    return objective, np.array([30.0, 2.0])


def repeated_dose_michaelis_menten(rng):
    obs_t = np.array([1, 3, 8, 13, 16, 23.0])
    obs_c = np.array([2.1, 2.9, 1.7, 3.2, 3.6, 1.9])

    def rhs(t, y, ka, vmax, km, V):
        gut, central = y
        c = central / V
        return [-ka * gut, ka * gut - vmax * c / (km + c)]

    def objective(logp):
        pars = tuple(np.exp(logp))
        y = np.zeros(2)
        pred = []
        for t0 in (0, 12):
            y[0] += 100
            sol = integrate.solve_ivp(
                rhs, (t0, t0 + 12), y, args=pars, method="LSODA", dense_output=True, rtol=1e-9, atol=1e-10
            )
            mask = (obs_t > t0) & (obs_t <= t0 + 12)
            pred.extend(sol.sol(obs_t[mask])[1] / pars[3])
            y = sol.y[:, -1].copy()
        return np.sum((np.log(pred) - np.log(obs_c)) ** 2)

    return objective, np.log([1.0, 12.0, 2.0, 25.0])


def sampling_times_by_differences(rng):
    theta = np.array([1.2, 0.15, 20.0])

    def conc(p, t):
        ka, ke, V = p
        return 100 * ka / (V * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    def criterion(times):
        times = np.sort(np.abs(times))
        J = np.empty((len(times), 3))
        for j, h in enumerate(1e-3 * theta):
            step = h * np.eye(3)[j]
            J[:, j] = (conc(theta + step, times) - conc(theta - step, times)) / (2 * h)
        W = np.diagflat(1 / (0.05 + 0.1 * conc(theta, times)) ** 2)
        sign, logdet = np.linalg.slogdet(J.T @ W @ J)
        if sign <= 0:
            return 1e10
        return -logdet

    return criterion, np.array([2.0, 0.5, 6.0, 14.0])


def transit_absorption_effect(rng):
    t = np.linspace(0, 12, 49)
    t_obs = [0.5, 1.1, 2, 4.2, 8, 11]
    effect_obs = np.array([5, 22, 48, 55, 36, 22.0])

    def objective(x):
        p = dict(zip(["n", "mtt", "ke", "ke0", "ec50", "hill"], np.exp(x)))
        rate = 100 * stats.gamma.pdf(t, a=p["n"] + 1, scale=p["mtt"] / (p["n"] + 1))
        dt = t[1] - t[0]
        plasma = np.convolve(rate, np.exp(-p["ke"] * t))[: len(t)] * dt / 20
        decay = np.exp(-p["ke0"] * dt)
        site = signal.lfilter([1 - decay], [1, -decay], plasma)
        ce = interpolate.interp1d(t, site, kind="cubic")(t_obs)
        effect = 100 * ce ** p["hill"] / (p["ec50"] ** p["hill"] + ce ** p["hill"])
        auc = integrate.cumulative_trapezoid(plasma, t, initial=0)[-1]
        return stats.chisquare(effect_obs, effect, sum_check=False).statistic + 0.01 * (auc - 22) ** 2

    return objective, np.log([2.5, 1.0, 0.2, 1.1, 2.2, 1.4])


def loewe_drug_synergy(rng):
    doses = list(itertools.product([0.3, 2.0], [0.5, 4.0]))
    inhibition = np.array([0.31, 0.66, 0.70, 0.85])

    def predict(a, b, ic_a, ic_b, m_a, m_b, alpha):
        def greco(logit):
            da = a / (ic_a * np.exp(logit / m_a))
            db = b / (ic_b * np.exp(logit / m_b))
            return da + db + alpha * np.sqrt(da * db) - 1

        return special.expit(optimize.fsolve(greco, 0.0, xtol=1e-12)[0])

    def nll(x):
        mean = np.fromiter((predict(a, b, *x[:5]) for a, b in doses), float)
        phi = np.exp(x[5])
        return -np.sum(stats.beta.logpdf(inhibition, mean * phi, (1 - mean) * phi))

    return nll, np.array([1.2, 2.5, 1.1, 0.9, 0.3, 3.0])


LARGE = (
    drawdown_portfolio,
    repeated_dosing,
    tumour_growth,
    receptor_binding,
    infusion_protocol,
    sampling_design,
    event_driven_dosing,
    drug_synergy,
)
