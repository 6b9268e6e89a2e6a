"""Cases for products, linear algebra, transforms, order statistics, calculus and polynomials."""

# A case is one line, however long.
# ruff: noqa: E501

from snippets import lines

PRODUCTS = lines("""
    M = np.matrix(a3); [x.A for x in (M * M.T, b3 * M, s * M / 2, M * u[:, None], M**2, M.I, M[0], M[:, 1], M[1:, [0, 2]], M.sum(0), np.mean(M, 1), np.exp(M) + u, la.inv(M), np.vstack([M, M]), M.ravel())], M[0, 1], M.max(), M.A1, la.det(M)
    x = a3.copy(); M = np.asmatrix(x); M *= b3; M[0] = u; M += 1; x, [row.A for row in M], (M @ M.H).tolist()
    m @ a5, v @ w, m @ v, u @ m, t @ a5, a3 @ t, t[:, None] @ many5, k @ j, mask @ mask, zm @ z, m[:, :0] @ m[:0]
    big @ big[0].T, np.matmul(m, a5, out=n), la.matmul(m, v), np.matmul(t, a2, axes=[(1, 0), (1, 0), (0, 2)]), np.matvec(t, z), np.vecmat(z, many5)
    np.vecdot(zm, z), np.vecdot(m, n, axis=0), la.vecdot(m, v), np.vecdot(m, n, keepdims=True)
    np.dot(m, v), v.dot(w), np.dot(t, many5), np.dot(s, m), np.dot(m, a5, out=n), np.inner(t, m), np.vdot(zm, n.T)
    np.outer(m, u), la.outer(u, v), np.kron(m, a2), np.kron(u, t), np.kron(s, u), la.multi_dot([u, m, a5, b5, w])
    np.tensordot(t, m), np.tensordot(t, m, (1, 0)), np.tensordot(u, v, 0), la.tensordot(t, m.T, axes=([2, 1], [0, 1]))
    np.cross(u, a3), np.cross(m, n, axis=0), np.cross(m, u, axisa=0, axisc=0), la.cross(a3, b3, axis=0)
    np.einsum('ij,kj', m, n), np.einsum('ii', a3), np.einsum('...ii->...i', a4), np.einsum('ijk->kj', t)
    np.einsum('bij,bkj->bik', t, t), np.einsum('i,ij,j', u, m, v, optimize=True), np.einsum('...j,j...', t, m.T)
    np.einsum(m, [0, 1], v, [1], [0]), np.einsum(t, [..., 1], v, [1]), np.einsum('ij,ij->j', m[:1], n), np.einsum(',i', s, v)
    np.einsum('abc,abd->cd', big, big), np.einsum('ij,jk,kl,li', a3, b3, a3, b3), np.einsum('i,i', i, j, dtype=float)
    np.einsum('ij,j->ij', m, v, out=n, order='F'), np.einsum_path('ij,jk,k', m, a5, v)[0][1:], np.einsum('i->', mask)
""")

# Vectors are fixed only up to a sign or a phase, which differs between libraries, so products are compared.
LINALG = [
    "la._umath_linalg.solve(a3, a3.T), la._umath_linalg.solve1(a3, u)",
    *(
        f"la.inv({a}), la.det({a}), la.slogdet({a}), la.solve({a}, {a}[..., 0, :].ravel()[: {a}.shape[-1]] ** 2)"
        for a in ("a2", "a3", "a4", "a5", "many5", "z3", "z5")
    ),
    *(
        f"U, S, V = la.svd({a}, False); S, (U * S[..., None, :] ** 2) @ V, abs(U), abs(V)"
        for a in ("a3", "m", "t.mT", "zm", "zm.T")
    ),
    *(f"Q, R = la.qr({a}); abs(Q), abs(R), Q @ R" for a in ("a5", "m", "t.mT", "zm", "zm.T", "many5")),
    *lines("""
    la.solve(a3, t), la.solve(a5, t.mT), la.solve(many5, m.T), la.solve(a3[:1, :1], m[:1]), la.det(k[:, :2]), la.det(a3[:0, :0])
    la.cholesky(pd3), la.cholesky(pd5), la.cholesky(pds5, upper=True), la.cholesky(pd3, upper=True)
    la.cholesky(z3 @ z3.T.conj()), la.cholesky(z5 @ z5.T.conj() + np.eye(5), upper=True)
    W, V = la.eigh(pd3); W, abs(V), la.eigvalsh(a5, 'U'), abs(la.eigh(a5, 'U').eigenvectors)
    W, V = la.eigh(z5); W, (V * np.exp(1j * W)) @ V.T.conj()
    W, V = la.eig(a5); np.sort(W.real), (V * np.exp(W)) @ la.inv(V), np.sort(la.eigvals(pd3)), abs(V).sum()
    W, V = la.eig(z3); np.sort(W), (V * W**2) @ la.inv(V)
    U, S, V = la.svd(m[:, :4]); abs(V), la.svdvals(t), la.svd(a3, compute_uv=False, hermitian=True)
    U, S, V = la.svd(m.T); U[:, 3:] @ U[:, 3:].T, abs(la.svd(a3, hermitian=True).Vh)
    Q, R = la.qr(m.T[:4], 'complete'); abs(Q), abs(R), abs(la.qr(m, 'r'))
    la.pinv(m), la.pinv(t.mT), la.pinv(zm), la.pinv(np.outer(u, v), 1e-9), la.pinv(z3, hermitian=True, rtol=None)
    la.lstsq(m.T, v), la.lstsq(m, a3), la.lstsq(zm.T, n.T, 1e-9), la.lstsq(np.outer(v, u), w, 1e-9)[:3]
    la.matrix_rank(m), la.matrix_rank(np.outer(u, v)), la.matrix_rank(t, 1.0), la.matrix_rank(pd3, hermitian=True, rtol=0.5)
    la.matrix_power(a3, 5), la.matrix_power(a4, 0), la.matrix_power(pd5, -2), la.matrix_power(k[:, :2], 3)
    y = np.kron(a2, a3).reshape(2, 3, 6); la.tensorinv(y), la.tensorsolve(y, m[:2, :3]), la.tensorsolve(y.T, m[:, :2], [0])
    [la.norm(v, order) for order in (None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf)], la.norm(t), la.norm(z), la.norm(k)
    [la.norm(m, order) for order in ('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)], la.norm(v, 1 + s)
    la.norm(t, 1, (2, 0), True), la.norm(zm, axis=1, keepdims=True), la.vector_norm(t, axis=(0, 2), ord=3), la.matrix_norm(t)
    [la.cond(a3, order) for order in (None, -2, 'fro', 1, np.inf)], la.cond(t), la.cond(i[:4].reshape(2, 2), 1)
    """),
]

# LAPACK's own signs and phases, and their derivatives.
GAUGES = lines("""
    la.eigh(a5), la.eigh(z5), la.eigh(z3, 'U'), la.eig(a5), la.eig(z3)
    la.svd(a3), la.svd(m[:, :4]), la.svd(z3), la.svd(zm, False), la.svd(zm.T, False), la.qr(zm), la.qr(m.T)
""")

FOURIER = [
    *(
        f"F = np.fft.{name}; F({x}), F({x}, 8, norm='ortho'), F({x}, 3, 0, 'forward'), F(k)"
        for name, x in {
            "fft": "zm",
            "ifft": "m",
            "rfft": "m",
            "irfft": "zm",
            "hfft": "zm",
            "ihfft": "m",
        }.items()
    ),
    *(
        f"np.fft.{name}2({x}), np.fft.{name}n({x}), np.fft.{name}n({x}, (4, 3), (2, 0), 'ortho')"
        for name, x in {"fft": "t", "ifft": "t * z", "rfft": "t", "irfft": "t * z"}.items()
    ),
    *lines("""
    np.fft.fftn(m, axes=(1, 1)), np.fft.fft(v, out=z), np.fft.fftshift(m), np.fft.ifftshift(m, 1)
    np.fft.fftfreq(5, s), np.fft.fftfreq(6), np.fft.rfftfreq(5, s), np.fft.irfft(np.fft.rfft(long) ** 2)
    """),
]

_METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"""

ORDER = [
    *(
        f"np.quantile(m[:, :4], [0, 0.25, 0.375, 0.5, 0.625, 0.9, 1], 1, method='{method}'), "
        f"np.quantile(long, p, method='{method}'), np.nanquantile(holes, 0.3, 1, method='{method}')"
        for method in _METHODS.split()
    ),
    *lines("""
    np.sort(v), np.sort(t, 1), np.sort(m, None), np.sort(wide, kind='stable'), np.sort(odd), np.sort(odd[:8]), np.sort(k)
    np.sort(z), np.sort(mask), np.sort_complex(v), np.sort(holes), np.sort(holes, None), m.sort(0), m
    np.argsort(v), t.argsort(1), np.argsort(wide), np.argsort(k, stable=True), np.argsort(odd[:8], kind='stable')
    np.partition(long, 9)[9], np.partition(m, [1, 2], 1)[:, 1:3], np.argpartition(v, 2)[2], v.argpartition(-1)[-1]
    v.partition(2); v[2], np.lexsort(k), np.lexsort((m, k[:1].repeat(3, 0)))
    np.searchsorted(grid, m), grid.searchsorted(s), np.searchsorted(np.sort(long), long, 'right'), np.searchsorted(grid[:0], v)
    np.searchsorted(long, wide, sorter=long.argsort()), np.searchsorted(np.sort(odd), odd), np.searchsorted(np.sort(i), j)
    np.digitize(m, grid), np.digitize(i, [4, 3, 0], right=True), np.digitize(i, [0, 3, 4])
    np.unique(m), np.unique(k, True, True, True), np.unique(k, True, True, True, 1), np.unique(holes), np.unique(i[:0])
    np.sort(np.unique_values(v)), np.unique_counts(i), np.unique_inverse(k), np.unique_all(holes)[::3]
    np.isin(k, i), np.isin(long.round(1), wide.round(1), invert=True), np.union1d(u, v), np.setdiff1d(j, i)
    np.setxor1d(i, j), np.intersect1d(k, i, return_indices=True), np.intersect1d(v, v[1:], True)
    np.nanquantile(m[:, :0], s, 1), np.unique(k[:, :0], axis=1)
    np.median(v), np.median(long), np.median(t, (0, 2), keepdims=True), np.median(holes, 1), np.median(k, 0)
    np.quantile(t, s), np.quantile(t, a2**2 / (1 + a2**2), (0, 1), keepdims=True), np.quantile(k, 0.3), np.quantile(holes, s, 1)
    np.percentile(m, [10, 55], 0), np.nanpercentile(holes, 30), np.percentile(k, 40, method='lower')
    np.quantile(m, [0, s], 1, method='inverted_cdf', weights=i), np.nanquantile(holes, s, 1, method='inverted_cdf', weights=n**2)
    """),
]

STATISTICS = lines("""
    np.bincount(i), np.bincount(i, v), np.bincount(i, v, minlength=9), np.bincount(i[:0], minlength=2), np.bincount(mask)
    np.histogram(long), np.histogram(long, grid, weights=long2), np.histogram(m, 3, (-1, s), density=True), np.histogram(k, 2)
    np.histogram(i[:1], 2), np.histogram(holes, [-1, 0, 1]), np.histogram_bin_edges(v, 3), np.histogram_bin_edges(i, 'sturges')
    np.histogram2d(long, long2, (2, 3), weights=long**2, density=True), np.histogram2d(v, w, grid * 0.9)
    np.histogramdd(m.T, 2), np.histogramdd([v, w], [3, [-1, 0, 1]], [(-1, 1), None], weights=p)
    np.cov(m), np.cov(v), np.cov(v, w, bias=True), np.cov(m, n, rowvar=False, ddof=0), np.cov(zm), np.cov(k, dtype='f4')
    np.cov(m, fweights=i), np.cov(m, aweights=p), np.cov(m, fweights=i, aweights=p, ddof=2), np.cov(v, w, False)
    np.corrcoef(m), np.corrcoef(v, w), np.corrcoef(m, rowvar=False), np.corrcoef(v), np.corrcoef(zm)
""")

CALCULUS = lines("""
    np.diff(m), np.diff(t, 2, 1), np.diff(m, prepend=s, append=n), np.diff(mask), np.diff(v, 0), np.ediff1d(m, u, s)
    np.gradient(m), np.gradient(m, s, edge_order=2), np.gradient(m, s, grid), np.gradient(t, grid, axis=2, edge_order=2)
    np.gradient(j), np.trapezoid(m), np.trapezoid(m, u, axis=0), np.trapezoid(t, m), np.trapezoid(k, dx=s)
    np.unwrap(5 * m), np.unwrap(5 * m, 4, 0), np.unwrap(v, period=s), np.unwrap(j, period=4), np.unwrap(j, period=5)
    np.interp(m, grid, v), np.interp(s, grid, z), np.interp(wide, np.sort(long), long2, s, -s), np.interp(v, u[:1], u[1:2])
    np.interp(m, grid, v, period=1 + s), np.interp(i, [0, 1, 4, 4], u[[0, 1, 2, 0]]), np.interp(odd, [0, 1, 2], odd[1:4])
    [np.convolve(x, y, mode) for x, y in [(v, u), (u[:2], z), (v, w[:4])] for mode in ('full', 'same', 'valid')]
    [np.correlate(x, y, mode) for x, y in [(z, u), (u[:2], z), (v, z[:4])] for mode in ('full', 'same', 'valid')]
    np.convolve(long, long2[:60]), np.correlate(long, long2[:60]), np.convolve(i, j), np.convolve(odd[6:], odd[1:3])
""")

_FAMILIES = {
    "poly": "polynomial",
    "cheb": "chebyshev",
    "leg": "legendre",
    "lag": "laguerre",
    "herm": "hermite",
    "herme": "hermite_e",
}
_SERIES = lines("""
    {f}val(m, v), {f}val(s, m), {f}val(v, m, False), {f}val(v, [2]), {f}vander(m, 3), {f}line(s, v[0])
    {f}val2d(v, w, a3), {f}val3d(v, w, p, t), {f}grid2d(u, v, a2), {f}grid3d(u, u, s, t)
    {f}vander2d(v, w, [1, 2]), {f}vander3d(v, w, p, [1, 1, 1]), {f}fit(long, long2, 3), {f}fit(v, m.T, [0, 2], w=p)
    {f}add(u, v), {f}sub(u, v), {f}mulx(v), {f}mul(v, u), {f}div(v, u), {f}div(u, v), {f}pow(u, 3)
    {f}der(v), {f}der(m, 2, s, 1), {f}int(v), {f}int(m, 2, [s], s, 2, 1), {f}fromroots(u), {f}roots(v)
""")

POLYNOMIALS = [
    *(line.format(f=f"P.{module}.{prefix}") for prefix, module in _FAMILIES.items() for line in _SERIES),
    *(f"P.{module}.{f}2poly(v), P.{module}.poly2{f}(v)" for f, module in _FAMILIES.items() if f != "poly"),
    *(
        f"K = P.{kind}; y = K(v, [0, 2 + s]); y(m), y.deriv()(u), K.fit(v, w, 2)(u), K.fromroots(u).coef"
        for kind in ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")
    ),
    *lines("""
    y, x = P.Legendre(v), P.Legendre(u); [c.coef for c in (y + x, 2 - y, y * x, y // x, y % x, x**2, -y / s, y(x))]
    y = P.Chebyshev(v, [1, 4]); y.integ(lbnd=s)(u), y.convert(kind=P.Polynomial).coef, y.roots(), y.cutdeg(1).linspace(3)
    (P.Polynomial([1, 2]) + P.Polynomial(u))(v)
    P.Chebyshev([1, 2, 3], [0, 3])(m), P.polynomial.polyvalfromroots(m, u), P.polyutils.mapdomain(v, [0, s], [1, 3])
    np.polyval(v, m), np.polyval([1, 2], s), np.polyval(i, j), np.polyadd(u, v), np.polysub(u, v), np.polymul(u, v)
    np.polydiv(v, u[::-1]), np.polyder(v, 2), np.polyint(v), np.polyint(v, 2, u), np.poly(u), np.poly(a3), np.poly(z)
    np.sort(np.roots(v)), np.roots(i[1:4]), np.roots([0, s, 1]), P.legendre.legdiv(v, [1, s, 0]), np.vander(v), np.vander(j, 3, increasing=True)
    np.polyfit(long, long2, 2), np.polyfit(v, m.T, 1, w=p, cov=True), np.polyfit(v, w, 2, full=True), np.polyfit(v, w, 1, cov='unscaled')
    y = np.poly1d(v); y(m), y.deriv()(s), y.integ().c, (y * s - y**2 / 2 + u).coeffs, y(np.poly1d(u, True)).c, y[1], y.order
    [*map(np.poly1d, [[1, 2, 3]])][0](m)
    """),
]
