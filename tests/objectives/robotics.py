import itertools
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy import cos, sin, sqrt
from scipy import constants, integrate, interpolate, linalg, ndimage, signal, special
from scipy.spatial import distance
from scipy.spatial.transform import Rotation, Slerp
from scipy.spatial.transform import Rotation as R


def phase_retrieval(rng):
    y, x = np.mgrid[-2:2:128j, -2:2:128j]
    r, angle = np.hypot(x, y), np.arctan2(y, x)
    pupil = r <= 1
    modes = [r**n * trig(m * angle) for n in (2, 3, 4) for m in range(1, n + 1) for trig in (np.cos, np.sin)]

    def psf(coeffs):
        phase = sum(c * mode for c, mode in zip(coeffs, modes, strict=True))
        field = np.zeros(r.shape, complex)
        field[pupil] = np.exp(1j * phase[pupil])
        image = np.abs(np.fft.fftshift(np.fft.fft2(field))) ** 2
        return image / image.sum()

    measured = psf(rng.normal(0, 0.3, len(modes)))
    return lambda c: np.linalg.norm(np.sqrt(psf(c) + 1e-9) - np.sqrt(measured)), rng.normal(
        0, 0.3, len(modes)
    )


def arm_calibration(rng):
    class Arm:
        def __init__(self, table):
            self.links = [dict(zip(("a", "alpha", "d", "offset"), row, strict=True)) for row in table]

        @staticmethod
        def transform(q, a, alpha, d, offset):
            ct, st, ca, sa = math.cos(q + offset), math.sin(q + offset), math.cos(alpha), math.sin(alpha)
            return np.array(
                [
                    [ct, -st * ca, st * sa, a * ct],
                    [st, ct * ca, -ct * sa, a * st],
                    [0, sa, ca, d],
                    [0, 0, 0, 1],
                ]
            )

        def tip(self, joints):
            T = np.identity(4)
            for i, link in enumerate(self.links):
                T = T.dot(self.transform(joints[i], **link))
            return T[:3, 3]

    poses, measured = rng.uniform(-2, 2, (100, 6)), rng.normal(0, 0.5, (100, 3))

    def error(x):
        arm = Arm(x.reshape(6, 4))
        total = 0
        for q, target in zip(poses, measured, strict=True):
            dist = np.linalg.norm(arm.tip(q) - target)
            total += 0.5 * dist**2 if dist < 1 else dist - 0.5
        return total

    return error, rng.uniform(0.1, 0.6, 24)


def bundle_adjustment(rng):
    cameras, points = 6, 80
    seen_by, seen = np.nonzero(rng.random((cameras, points)) < 0.7)
    pixels = rng.normal(0, 50, (len(seen), 2))

    def error(x):
        poses, cloud = np.split(x, [cameras * 6])
        poses, cloud = poses.reshape(-1, 6), cloud.reshape(-1, 3)
        local = Rotation.from_rotvec(poses[seen_by, :3]).apply(cloud[seen]) + poses[seen_by, 3:] + [0, 0, 5]
        residual = 500 * local[:, :2] / local[:, 2:] - pixels
        return np.log1p((residual**2).sum(1) / 400).sum()

    return error, rng.normal(0, 0.3, cameras * 6 + points * 3)


def cart_pole_policy(rng):
    @dataclass
    class CartPole:
        state: np.ndarray = field(default_factory=lambda: np.array([0.0, 0.2, 0.0, 0.0]))
        dt: float = 0.02

        def step(self, force):
            _, angle, _, spin = self.state
            M = np.array([[1.1, 0.05 * np.cos(angle)], [0.05 * np.cos(angle), 0.033]])
            load = np.array([force + 0.05 * spin**2 * np.sin(angle), 0.05 * constants.g * np.sin(angle)])
            self.state[2:] += self.dt * np.linalg.solve(M, load)
            self.state[:2] += self.dt * self.state[2:]
            return self.state.copy(), abs(self.state[0]) > 2.4

    def cost(weights):
        env, total = CartPole(), 0.0
        obs = env.state.copy()
        for t in range(200):
            hidden = obs
            for W, b in weights[:-1]:
                hidden = np.tanh(W @ hidden + b)
            action = (weights[-1][0] @ hidden + weights[-1][1]).item()
            obs, done = env.step(np.clip(action, -10, 10))
            total += 0.99**t * (1 - np.cos(obs[1]) + 0.1 * obs[0] ** 2)
            if done:
                break
        return total

    return cost, [
        (rng.normal(0, 0.3, (m, n)), rng.normal(0, 0.1, m)) for n, m in ((4, 16), (16, 16), (16, 1))
    ]


def pose_graph(rng):
    class Edge(NamedTuple):
        i: int
        j: int
        measured: np.ndarray

    links = [(k, k + 1) for k in range(149)] + [tuple(rng.choice(150, 2, replace=False)) for _ in range(30)]
    edges = [Edge(i, j, rng.normal([1, 0, 0.1], 0.1)) for i, j in links]
    information = np.diag([20.0, 20.0, 100.0])

    def chi2(poses):
        total = np.sum(poses[0] ** 2)
        for edge in edges:
            a, b = poses[edge.i], poses[edge.j]
            R = np.array([[np.cos(a[2]), np.sin(a[2])], [-np.sin(a[2]), np.cos(a[2])]])
            e = np.hstack([R @ (b[:2] - a[:2]), b[2] - a[2]]) - edge.measured
            e[2] = math.atan2(math.sin(e[2]), math.cos(e[2]))
            total += math.log(1 + e.T @ information @ e)
        return total

    return chi2, np.cumsum(rng.normal([0.7, 0.3, 0.1], 0.2, (150, 3)), axis=0)


def drone_path(rng):
    distance_field = ndimage.distance_transform_edt(rng.random((40, 40)) > 0.02)
    clearance = interpolate.RegularGridInterpolator([np.linspace(0, 10, 40)] * 2, distance_field)
    knots = np.r_[[0] * 3, np.linspace(0, 1, 10), [1] * 3]

    def cost(inner):
        spline = interpolate.BSpline(knots, np.vstack([[1, 1], inner, [9, 9]]), 3)
        s = np.linspace(0, 1, 300)
        v, a = spline.derivative(1)(s), spline.derivative(2)(s)
        speed = np.linalg.norm(v, axis=1)
        curvature = (v[:, 0] * a[:, 1] - v[:, 1] * a[:, 0]) / speed**3
        return integrate.simpson(speed * (1 + curvature**2 + np.exp(-clearance(spline(s)))), x=s)

    return cost, np.linspace(1.5, 8.5, 10)[:, None] + rng.normal(0, 0.2, (10, 2))


def attitude_filter(rng):
    gyro, accel = rng.normal(0, 0.3, (500, 3)), rng.normal([0, 0, 9.8], 0.5, (500, 3))

    def multiply(p, q):
        return np.concatenate(
            ([p[0] * q[0] - p[1:] @ q[1:]], p[0] * q[1:] + q[0] * p[1:] + np.cross(p[1:], q[1:]))
        )

    def tilt(x):
        gain, bias = x[0], x[1:]
        q, history = np.array([1.0, 0, 0, 0]), np.empty((len(gyro), 4))
        for k, (w, a) in enumerate(zip(gyro, accel, strict=True)):
            down = R.from_quat(np.roll(q, -1)).inv().apply([0, 0, 1])
            w = w - bias + gain * np.cross(a / np.linalg.norm(a), down)
            q = q + 0.005 * multiply(q, np.r_[0, w])
            q /= np.sqrt(q.dot(q))
            history[k] = q
        return np.mean(history[:, 1:] ** 2)

    return tilt, np.array([1.5, 0.02, -0.01, 0.03])


def redundant_arm(rng):
    targets = rng.uniform(0.8, 1.5, (12, 2))

    def kinematics(q, lengths):
        headings = np.cumsum(q)
        links = lengths * np.array([np.cos(headings), np.sin(headings)])
        reach = np.cumsum(links[:, ::-1], axis=1)[:, ::-1]
        return reach[:, 0], np.vstack((-reach[1], reach[0]))

    def dexterity(lengths):
        scores = []
        for target in targets:
            q = np.full(4, 0.4)
            for _ in range(50):
                tip, J = kinematics(q, lengths)
                if np.linalg.norm(target - tip) < 1e-11:
                    break
                q += np.linalg.pinv(J) @ (target - tip)
            scores.append(np.linalg.cond(J))
        return np.mean(scores)

    return dexterity, np.array([0.9, 0.7, 0.5, 0.4])


def stewart_platform_dexterity(rng):
    poses = [([0, 0, 1.0], [0, 0, 0]), ([0.1, 0.05, 0.9], [8, -5, 10]), ([-0.1, 0.1, 1.1], [-6, 9, -15])]

    def ring(radius, half_gap, offset):
        angles = np.repeat(np.deg2rad([0, 120, 240]), 2) + np.tile([-half_gap, half_gap], 3) + offset
        return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), np.zeros(6)])

    def objective(x):
        base = ring(1.0, x[0], 0.0)
        top = np.roll(ring(x[1], x[2], np.pi / 3), 1, axis=0)
        conds, strokes = [], []
        for position, euler in poses[1:]:
            arms = Rotation.from_euler("xyz", euler, degrees=True).apply(top)
            legs = arms + position + [0, 0, x[3]] - base
            lengths = np.linalg.norm(legs, axis=1, keepdims=True)
            legs /= lengths
            conds.append(np.linalg.cond(np.c_[legs, np.cross(arms, legs)]))
            strokes.append(lengths.ravel())
        return max(conds) + 5 * np.ptp(strokes)

    return objective, np.array([0.2, 0.55, 0.15, 0.05])


def continuum_robot_shape(rng):
    @dataclass
    class Segment:
        length: float
        kappa: float
        phi: float

        def transform(self, s=1.0):
            twist = np.zeros((4, 4))
            wx, wy = -self.kappa * math.sin(self.phi), self.kappa * math.cos(self.phi)
            twist[:3, :3] = [[0, 0, wy], [0, 0, -wx], [-wy, wx, 0]]
            twist[2, 3] = 1
            return linalg.expm(twist * self.length * s)

    goal = Rotation.from_rotvec([0.3, 0.8, 0.0])

    def objective(q):
        T, cost = np.eye(4), 0.0
        for seg in (Segment(*row) for row in q.reshape(-1, 3)):
            middle = (T @ seg.transform(0.5))[:3, 3]
            cost += (
                max(0.0, 0.15 - math.dist(middle, (0.05, 0.0, 0.2))) ** 2 + 1e-3 * seg.kappa**2 * seg.length
            )
            T = T @ seg.transform()
        cost += np.sum((T[:3, -1] - [0.15, -0.05, 0.35]) ** 2)
        return cost + 0.1 * (goal.inv() * Rotation.from_matrix(T[:3, :3])).magnitude() ** 2

    return objective, np.array([0.15, 2.0, 0.3, 0.14, 3.0, -0.6, 0.12, 1.5, 0.9])


def camera_imu_time_offset(rng):
    t_imu = np.linspace(0, 2, 21)
    imu = Rotation.from_rotvec(np.c_[np.sin(t_imu), 0.5 * t_imu, 0.3 * np.cos(2 * t_imu)])
    slerp = Slerp(t_imu, imu)
    t_cam = np.linspace(0.23, 1.71, 8)
    cam = slerp(t_cam + 0.02) * Rotation.from_rotvec(rng.normal([0.1, -0.2, 0.3], 0.01, (8, 3)))

    def objective(x):
        mount = Rotation.from_quat(x[:4])
        predicted = slerp(t_cam + x[4]) * mount
        moves = predicted[:-1].inv() * predicted[1:]
        seen = cam[:-1].inv() * cam[1:]
        err = (moves.inv() * seen).as_rotvec()
        return 1e3 * np.log1p(np.einsum("ij,ij->i", err, err) / 0.01).sum() + (x[:4] @ x[:4] - 1) ** 2

    return objective, np.array([0.02, -0.05, 0.1, 0.98, 0.013])


def racing_line_lap_time(rng):
    s = np.linspace(0, 2 * np.pi, 11)
    centre = np.c_[30 * np.cos(s) + 4 * np.cos(2 * s), 18 * np.sin(s)]
    centre[-1] = centre[0]
    normal = centre / np.linalg.norm(centre, axis=1)[:, None]
    u = np.linspace(0, 2 * np.pi, 40, endpoint=False)

    def objective(offsets):
        pts = centre + np.append(offsets, offsets[0])[:, None] * normal
        path = interpolate.CubicSpline(s, pts, bc_type="periodic")
        (dx, dy), (ddx, ddy) = path(u, 1).T, path(u, 2).T
        speed = np.hypot(dx, dy)
        kappa = np.abs(dx * ddy - dy * ddx) / speed**3
        ds = speed * (u[1] - u[0])
        v = np.minimum(np.sqrt(9.0 / kappa), 25.0)
        for i in range(1, len(v)):
            v[i] = min(v[i], math.sqrt(v[i - 1] ** 2 + 2 * 3.0 * ds[i]))
        for i in reversed(range(len(v) - 1)):
            v[i] = min(v[i], math.sqrt(v[i + 1] ** 2 + 2 * 6.0 * ds[i]))
        return (ds / v).sum() + 0.01 * (offsets**4).sum()

    return objective, 0.5 * np.sin(np.arange(10.0) + 0.3)


def hopper_periodic_gait(rng):
    m, g, L0 = 10.0, 9.81, 0.5

    def objective(x):
        k, angle, vx = 1000 * x[0], x[1], x[2]
        apex = 0.56
        y0 = [-L0 * sin(angle), L0 * cos(angle), vx, -sqrt(2 * g * (apex - L0 * cos(angle)))]

        def stance(t, s):
            length = np.linalg.norm(s[:2])
            return np.concatenate([s[2:], k / m * (L0 / length - 1) * s[:2] - [0, g]])

        def liftoff(t, s):
            return s[0] ** 2 + s[1] ** 2 - L0**2

        liftoff.terminal, liftoff.direction = True, 1
        sol = integrate.solve_ivp(stance, [0, 1], y0, events=liftoff, method="DOP853", rtol=1e-11, atol=1e-11)
        _, height, u, w = sol.y_events[0][0]
        return 100 * (height + w**2 / (2 * g) - apex) ** 2 + (u - 2) ** 2 + sol.t_events[0][0]

    return objective, np.array([4.0, 0.3, 1.9])


def grasp_quality(rng):
    axes = np.array([0.06, 0.04, 0.03])
    mu = 0.5

    def objective(x):
        wrenches, points = [], []
        for az, el in zip(x[0::2], x[1::2]):
            p = axes * [cos(az) * cos(el), sin(az) * cos(el), sin(el)]
            n = -p / axes**2
            n /= linalg.norm(n)
            t1, t2 = linalg.null_space(n[None, :]).T
            for f in (n, mu * t1, mu * t2):
                wrenches.append(np.r_[f, np.cross(p, f) / axes.max()])
            points.append(p)
        G = np.transpose(wrenches)
        crowding = sum(1e-4 / np.sum((a - b) ** 2) for a, b in itertools.combinations(points, 2))
        return -linalg.svdvals(G)[-1] - 0.1 * sqrt(linalg.det(G @ G.T)) + crowding

    return objective, np.array([0.2, 0.1, 2.2, -0.3, 4.1, 0.4])


def cable_robot_tensions(rng):
    anchors = np.array([[-2, 2], [2, 2], [2, -1], [-2, -1.0]])
    waypoints = [(0.0, 0.0), (0.8, 0.5), (-0.6, 0.9)]

    def objective(x):
        tops = anchors + np.pad(x.reshape(2, 2), ((0, 2), (0, 0)))
        worst = []
        for point in waypoints:
            u = tops - point
            A = (u / np.linalg.norm(u, axis=1, keepdims=True)).T
            mid = np.full(4, 40.0)
            tension = mid + np.linalg.lstsq(A, np.array([0, 50.0]) - A @ mid, rcond=None)[0]
            worst.append(special.logsumexp(np.abs(tension - mid) / 5))
        return np.mean(sorted(worst)[-2:]) + 0.2 * np.abs(x).sum()

    return objective, np.array([0.2, 0.1, -0.15, 0.3])


def delayed_teleoperation_tracking(rng):
    dt = 0.02
    t = np.arange(0, 0.8, dt)
    master = 0.2 * signal.chirp(t, 0.5, 0.8, 2.0, phi=-90)

    def objective(gains):
        kp, kd, lead = gains
        line = deque([0.0] * 3, maxlen=3)
        log = defaultdict(list)
        q = v = 0.0
        for target, rate in zip(master, np.gradient(master, dt)):
            force = 20 * math.tanh((kp * (line[0] - q) - kd * v) / 20)
            line.append(target + lead * rate)
            v += dt * (force - 0.5 * math.copysign(v * v, v))
            q += dt * v
            log["error"].append(target - q)
            log["force"].append(force)
        return 100 * np.mean(np.square(log["error"])) + 1e-3 * np.var(log["force"])

    return objective, np.array([60.0, 8.0, 0.1])


def hand_eye_calibration(rng):
    def pose(v):
        T = np.identity(4)
        T[:3, :3] = Rotation.from_rotvec(v[:3]).as_matrix()
        T[:3, 3] = v[3:]
        return T

    X0 = pose(np.array([0.1, 0.3, -0.2, 0.05, 0.0, 0.1]))
    As = [pose(rng.normal(0, 0.5, 6)) for _ in range(4)]
    Bs = [np.linalg.inv(X0) @ A @ X0 for A in As]

    def cost(v):
        X = pose(v)
        errors = np.stack([np.linalg.inv(A @ X) @ (X @ B) for A, B in zip(As, Bs)])
        angles = Rotation.from_matrix(errors[:, :3, :3]).magnitude()
        return special.huber(0.1, angles).sum() + np.square(errors[:, :3, 3]).sum()

    return cost, np.array([0.3, 0.1, 0.1, 0.0, 0.1, 0.0])


def spline_path_through_costmap(rng):
    grid = np.ones((20, 20), bool)
    grid[8:12, 7:11] = False
    axis = np.linspace(0, 10, 20)
    clearance = interpolate.RectBivariateSpline(axis, axis, ndimage.distance_transform_edt(grid))

    def cost(x):
        pts = np.vstack(([0.5, 0.5], x.reshape(-1, 2), [9.5, 9.0]))
        s = np.insert(np.cumsum(np.hypot(*np.diff(pts, axis=0).T)), 0, 0)
        path = interpolate.CubicSpline(s, pts, bc_type="natural")
        ss = np.linspace(0, s[-1], 25)
        (px, py), (dx, dy), (ddx, ddy) = path(ss).T, path(ss, 1).T, path(ss, 2).T
        kappa = (dx * ddy - dy * ddx) / (dx**2 + dy**2) ** 1.5
        danger = np.exp(-clearance.ev(px, py))
        return s[-1] + integrate.simpson(5 * kappa**2 + 3 * danger, x=ss)

    return cost, np.array([2.0, 3.5, 3.3, 6.6, 6.5, 8.2])


def redundant_arm_posture(rng):
    class Link:
        def __init__(self, d, a, alpha):
            self.d, self.a, self.alpha = d, a, alpha

        def transform(self, q):
            c, s, ca, sa = np.cos(q), np.sin(q), np.cos(self.alpha), np.sin(self.alpha)
            return np.array(
                [
                    [c, -s * ca, s * sa, self.a * c],
                    [s, c * ca, -c * sa, self.a * s],
                    [0, sa, ca, self.d],
                    [0, 0, 0, 1],
                ]
            )

    links = [Link(0.3, 0, np.pi / 2), Link(0, 0.4, 0), Link(0, 0.3, -np.pi / 2), Link(0.1, 0.15, 0)]
    goal = Rotation.from_euler("xyz", [10, -30, 45], degrees=True)

    def cost(q):
        frames = list(
            itertools.accumulate(
                (link.transform(a) for link, a in zip(links, q)), np.matmul, initial=np.eye(4)
            )
        )
        tip = frames[-1][:3, 3]
        J = np.column_stack([np.cross(T[:3, 2], tip - T[:3, 3]) for T in frames[:-1]])
        turn = (goal.inv() * Rotation.from_matrix(frames[-1][:3, :3])).as_rotvec()
        return (
            distance.euclidean(tip, [0.5, 0.2, 0.6])
            + 0.1 * turn.dot(turn)
            + 0.01 * np.linalg.cond(J)
            - np.prod(linalg.svdvals(J))
        )

    return cost, np.array([0.2, 0.9, -0.8, 0.4])


def imu_camera_time_offset(rng):
    t_imu = np.linspace(0, 1, 8)
    gyro = rng.normal(0.5, 0.3, (7, 3))
    t_cam = np.array([0.2, 0.47, 0.77])
    seen = Rotation.from_rotvec(np.outer(t_cam, [0.5, 0.45, 0.55]))

    def cost(x):
        offset, bias, mount = x[0], x[1:4], Rotation.from_quat([*x[4:], 1.0])
        attitude = [Rotation.identity()]
        for w, dt in zip(gyro, np.diff(t_imu)):
            attitude.append(attitude[-1] * Rotation.from_rotvec((w - bias) * dt))
        at_frames = Slerp(t_imu, Rotation.concatenate(attitude))(t_cam + offset)
        residual = (seen.inv() * at_frames * mount).as_rotvec()
        return np.log1p(np.sum(residual**2, axis=1) / 0.01).sum() + bias @ bias

    return cost, np.array([0.01, 0.02, -0.01, 0.03, 0.02, 0.01, -0.03])


LARGE = (
    phase_retrieval,
    arm_calibration,
    bundle_adjustment,
    cart_pole_policy,
    pose_graph,
    drone_path,
    attitude_filter,
    redundant_arm,
)
