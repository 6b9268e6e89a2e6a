"""Cases for elementwise functions, reductions, and the making and rearranging of arrays."""

# A case is one line, however long.
# ruff: noqa: E501

from snippets import lines

ELEMENTWISE = lines("""
    np.positive(v), np.square(v), np.reciprocal(v), np.fabs(v), np.absolute(v), np.float_power(p, v)
    np.square(j), np.reciprocal(j[:3]), abs(mask), abs(i.astype('u1')), np.power(j, i), np.floor(j), np.ceil(j)
    np.trunc(3 * v), np.fix(3 * v), np.round(v, 2), np.around(100 * v, -1), v.round(), np.round(j, -1), j.round()
    np.round(z, 1), np.deg2rad(v), np.radians(v), np.rad2deg(v), np.degrees(v)
    np.logical_not(i), np.logical_and(v, i), np.logical_or(mask, i), np.logical_xor(mask, j)
    np.isnan(odd), np.isinf(odd), np.isfinite(odd), np.signbit(odd), np.isposinf(odd), np.isneginf(odd)
    np.isnan(j), np.isinf(j), np.isfinite(j), np.isfinite(z), np.isinf(z), np.isnan(z)
    np.fmax(holes, n), np.fmin(n, holes), np.fmax(odd, odd[::-1]), np.heaviside(odd, s), np.heaviside(j, p)
    np.divmod(v, p), np.divmod(j, 4), np.modf(3 * v), np.modf(odd), np.signbit(np.modf(odd * -2)[0][:4])
    np.ldexp(v, j), np.frexp(v), np.frexp(odd), np.ldexp(odd, -140), np.ldexp(odd, 5000), np.spacing(odd)
    np.frexp(odd.astype(float) * 1e-280), np.ldexp(odd.astype(float), -1070) * 1e300 * 1e20
    np.gcd(j, 12), np.lcm(j, i), np.bitwise_count(j), np.bitwise_count(j.astype('i1'))
    np.conjugate(z), z.conj(), z.conjugate(), v.conj(), np.real(z), np.imag(z), z.real, z.imag, v.real, v.imag
    y = z.copy(); y.real[:2] = p[:2]; y.imag[...] *= 2; y
    np.angle(z), np.angle(z, deg=True), np.angle(v), np.iscomplex(z), np.isreal(v), abs(z), np.exp(z) / z
    np.real_if_close(z), np.real_if_close(v + 0j), np.real_if_close(v)
    np.log(abs(np.nan_to_num(odd)) + 1), np.nan_to_num(holes, nan=s), np.nan_to_num(odd, posinf=5, neginf=-5), np.nan_to_num(z)
    y = holes.copy(); np.nan_to_num(y, copy=False); y
    np.isclose(v, w, atol=0.5), np.isclose(odd, odd, equal_nan=True), np.isclose(i, 3), np.allclose(v, v, 0, 0)
    np.array_equal(v, v), np.array_equal(v, m), np.array_equal(odd, odd, equal_nan=True), np.array_equiv(v, m)
    np.sinc(v), np.sinc(v / 20), np.sinc(v - v[0]), np.sinc(i), np.i0(v), np.log(np.i0(20 + 3 * v)), np.i0(j)
    np.where(mask, v, m), np.where(v > 0, 1, s), np.where(i, j, 2.5), np.where(m > 0), np.where(mask, odd[:5], s)
    np.clip(v, -s, p), np.clip(m, None, 0.2), v.clip(0), np.clip(v, min=-0.3, max=0.4), np.clip(j, 0, 2.5)
    np.clip(j.astype('i1'), -1000, 5), np.clip(v, 0.5, -0.5), np.clip(v, 0, 1, out=w), w
    np.emath.sqrt(v), np.emath.sqrt(p), np.emath.log(v), np.emath.log2(v), np.emath.log10(v), np.emath.logn(3, v)
    np.emath.power(v, 0.3), np.emath.arcsin(p), np.emath.arccos(3 * v).real, np.emath.arctanh(3 * v).real
""")

REDUCTIONS = [
    *(
        f"np.{name}(t), np.{name}(t, (0, 2), keepdims=True), t.{name}(-2), np.{name}(k, 0), np.{name}(mask)"
        for name in ("sum", "prod", "max", "min", "mean", "var", "std", "any", "all")
    ),
    *(
        f"np.{name}(holes), np.{name}(holes, 1, keepdims=True), np.{name}(holes.T, axis=-1), np.{name}(k)"
        for name in ("nansum", "nanprod", "nanmax", "nanmin", "nanmean", "nanvar", "nanstd", "nanmedian")
    ),
    *(
        f"np.{name}(holes), np.{name}(t, 1, keepdims=True), np.{name}(m, keepdims=True), np.{name}(k, -1)"
        for name in ("argmax", "argmin", "nanargmax", "nanargmin")
    ),
    *lines("""
    m.argmax(0), m.argmin(), np.argmax(mask), np.amax(m, 0), np.amin(m, 1), np.ptp(m, 1, keepdims=True)
    np.sum(m, 1, initial=s, where=mask), np.prod(m, where=mask), np.max(m, 1, initial=s, where=mask)
    np.sum(k, dtype=float), np.sum(k.astype('u1')), np.sum(zm, 0), np.prod(z), np.sum(v[:0]), np.sum(s)
    np.sum(m, 0, out=v), np.mean(n, 0, out=w), v, w, np.sum(k.astype('f2')), np.mean(k.astype('f2'))
    np.mean(m, 1, where=mask), np.var(m, 1, where=mask, ddof=1), np.std(m, correction=1), np.mean(k, dtype='f4')
    np.var(m, 0, mean=v[None]), np.var(zm, 1), np.std(z), np.mean(z), np.nanstd(holes, 1, ddof=1)
    np.nanmax(odd[4:5]), np.nanmean(odd[4:5]), np.nanvar(odd[4:7], ddof=2), np.var(odd[6:], ddof=3), np.max(odd)
    np.any(m > 1, 1, where=mask), np.all(m > -1, where=mask), np.count_nonzero(k, 1, keepdims=True)
    np.average(m), np.average(m, 1, p, returned=True), np.average(t, (2, 1), n.T + 9, keepdims=True)
    np.average(k, 0, returned=True), np.average(i, weights=i), np.trace(t, 1, 1, 2), a3.trace(), la.trace(a4)
    np.add.reduce(m), np.maximum.reduce(m, 1, initial=s), np.logical_or.reduce(m > 0, None), np.add.reduce([v, w])
    np.logaddexp.reduce(t, (0, 2)), np.hypot.reduce(m, 1, where=mask, keepdims=True), np.subtract.reduce(m)
    np.fmax.reduce(holes, 1), np.bitwise_xor.reduce(j), np.logical_xor.reduce(mask), np.bitwise_and.reduce(j[:0])
    np.divide.reduce(p, initial=s, where=mask), np.gcd.reduce(j[:2]), np.logaddexp.reduce(v[:0])
    np.add.accumulate(m, 1), np.maximum.accumulate(long), np.minimum.accumulate(m), np.subtract.accumulate(m, 1)
    np.logaddexp.accumulate(wide, 1), np.logical_or.accumulate(long > 1), np.multiply.accumulate(k, 1)
    np.add.reduceat(long, [0, 4, 30]), np.maximum.reduceat(m, [3, 1, 2], 1), np.hypot.reduceat(v, [0, 2])
    np.subtract.outer(m, u), np.multiply.outer(v, j), np.less.outer(v, w)
    np.add.at(v, i, w); np.subtract.at(m, (k, i), s); np.multiply.at(p, i, w); v, m, p
    np.maximum.at(v, i, w); np.add.at(m, (slice(1, None), i), p); np.add.at(j, i, 1); v, m, j
    np.divide.at(v, i, p); np.sin.at(w, i); np.add.at(u, 1, s); np.add.at(p, mask, 2); u, v, w, p
    np.cumsum(m), np.cumsum(t, 1), long.cumsum(), np.cumsum(wide.T, 0), np.cumsum(long > 0), np.cumsum(s)
    np.cumprod(m, 1), (1 + wide / 4).cumprod(1), np.cumprod(k, dtype=float), np.cumsum(z), np.cumsum(v, out=w)
    np.cumprod(np.where(long > 1.2, long - long.max(), 1 + long / 4)), np.cumprod(1 + 0.2j * long)
    np.nancumsum(holes), np.nancumprod(holes, 1), np.cumulative_sum(v, include_initial=True)
    np.cumulative_prod(m, axis=1, include_initial=True), np.cumsum(v[:0]), np.cumulative_sum(k, axis=0, dtype='f4')
    """),
]

VIEWS = lines("""
    np.transpose(t), t.transpose(1, 2, 0), t.transpose((2, 0, 1)), t.T, t.mT, np.matrix_transpose(t), v.T
    la.matrix_transpose(t), np.swapaxes(t, 0, -1), t.swapaxes(1, 2), np.moveaxis(t, [0, 1], [2, 0])
    np.rollaxis(t, 2), np.flip(t), np.flip(m=t, axis=(0, 2)), np.fliplr(m), np.flipud(m), np.rot90(t, 3, (1, 2))
    np.squeeze(t[:1, :, :1]), t[:1].squeeze(0), np.expand_dims(m, (0, 2)), np.broadcast_to(v, (2, 1, 5))
    np.diagonal(t, 1, 2, 1), m.diagonal(-1), la.diagonal(t, offset=1), m.diagonal(7), np.flip(m[:0]), np.flip(s)
    np.split(t, [1, 3], 2), np.array_split(v, 3), np.hsplit(m, 5), np.vsplit(m, [9]), np.dsplit(t, [2])
    np.unstack(m, axis=1), np.unstack(v), np.atleast_1d(s, v), np.atleast_2d(v), np.atleast_3d(v, m, s)
    np.lib.stride_tricks.as_strided(m, (3, 4), (2 * m.itemsize, m.strides[0] // 5)), m.T.flags.f_contiguous
    [x * at[1] for at, x in np.ndenumerate(a2)], np.kaiser(6, s), np.kaiser(1, s)
    np.may_share_memory(v, v[1:]), np.may_share_memory(v, +v), np.shares_memory(v, w), np.shares_memory(v, v)
    np.broadcast_arrays(m, v, s), windows(v, 3), windows(m, (2, 3)), windows(t, (2, 2), (2, 2))
    np.reshape(t, (5, -1)), t.reshape(6, 5, order='F'), t.T.reshape(-1, order='A'), t.reshape((30,), copy=True)
    np.ravel(m), m.T.ravel(), m.ravel('F'), t.transpose(1, 0, 2).ravel('K'), m.flatten(), m.flatten('F')
    np.flip(m, 1).T[0] = u; np.split(n, 3)[1][...] *= v; np.einsum('ii->i', a3)[:] = u; m, n, a3
    m.ravel()[3] = s; n.T.ravel()[3] = s; v[::2].ravel()[0] = s; w.flatten()[0] = s; m, n, v, w
    y = m.T.copy('K'); y.T.reshape(-1)[1] = s; x = np.array(n.T); x.reshape(-1)[1] = s; x, y
    (2 * m)[1:].base, P.polyutils.trimcoef(v), P.polynomial.polytrim([s, 0.01 * s], 0.1)
    both = np.broadcast(u, s); y = 2 * v; y.setflags(write=False); [a * b for a, b in both], both.shape, y.flags.writeable
    np.ma.masked_invalid(holes).mean(), np.ma.masked_where(m < 0, m).sum(1).filled(0), np.ma.array(v, mask=mask).max(), np.ma.MaskedArray(v).std()
    d = np.ma.masked_greater(m, 0.5); [np.ma.filled(y, s) for y in (d.T, d[1:, ::2], np.ma.dot(d, v), np.ma.log(d), d.cumsum(1), d.mean(0), np.ma.where(d > 0, d, n), np.ma.concatenate([d, n]), np.ma.diff(d), d.anom(), np.ma.average(d, 1, p), np.ma.median(d, 1), np.ma.sort(d), d.clip(-1, 0))], np.dot(d, v).data, d.count(), np.asarray(d)
    d = np.ma.array(v, copy=True); d[1] = np.ma.masked; d[3:] = w[:2]; d += p; d.mask[0] = True; d.filled(0), d[1] is np.ma.masked, d[2], d.compressed(), np.ma.is_masked(d)
    [a * b for a, b in np.nditer([m, v])], np.finfo(v[0]).eps * v
    v.to_device(v.device), np.ones(5, device=m.device) * v.__array_namespace__().sin(v)
    y = [0.0] * 5; y += v; y *= w; y
    d = np.ma.array([1.0, 2, 0, 4, 5], mask=[0, 1, 0, 0, 0]); [y.filled(s) for y in (v + d, d + v, v - d, d - v, v * d, d * v, v / d, d / v, p**d, d**p)]
    y = zm.view(m.dtype); y[1, 3] = s; y, zm, m[:, 1:].view(zm.dtype)
    y = windows(v, 2); v[1] = s; np.asarray(w)[0] = s; np.array(w)[1] = s; w.view()[2] = s; y, w
""")

JOINS = lines("""
    np.concatenate([m, n, k]), np.concatenate((m, v), None), np.concatenate(t, 1), np.concatenate([i, j], dtype='f4')
    np.stack([m, n], -1), np.stack(m), np.hstack([v, s, i]), np.hstack([m, n]), np.vstack([m, v]), np.dstack([m, n])
    getattr(np, 'row_stack', np.vstack)([v, w])
    np.column_stack([u, m]), np.append(m, s), np.append(m, [v], 0), np.concatenate([u[:2], u], out=v), v
    np.block([[a3, m], [m.T, a5]]), np.block([s, v]), np.block([[s, 0], [1, s]]), np.block([[v], [w]])
    np.r_[v, 0, s, 1:4], np.c_[u, m], np.r_[0:s:4j]
    np.r_['0,2', v, w], np.r_['1,2,0', v, w], np.r_[odd, 1.0]
    np.mgrid[0:s:3j, 1:3], np.ogrid[:2, : i[0]], np.mgrid[:s:0.3]
    np.roll(v, 2), np.roll(m, -4), np.roll(t, (1, -2), (1, 2)), np.roll(m, 1, (0, 1)), np.roll(v, i[0]), np.roll(v[:0], 1)
    np.repeat(m, 2), m.repeat(3, 0), np.repeat(m, i, 1), np.repeat(long, np.arange(70) % 3), np.repeat(s, 3)
    np.tile(v, 2), np.tile(m, (2, 1, 2)), np.tile(t, 2), np.tile(s, (2, 2)), np.resize(v, (3, 4)), np.resize(m, 4)
    np.delete(v, 1), np.delete(m, [0, -1], 1), np.delete(m, slice(None, None, 2)), np.delete(v, mask)
    np.insert(v, 1, s), np.insert(m, 2, u, 1), np.insert(m, [3, 1], s, 1), np.insert(v, 5, u), np.insert(m, [1], v, 0)
    np.trim_zeros(v * [0, 1, 0, 1, 0]), np.trim_zeros(i * mask, 'b'), np.trim_zeros(i * 0), np.trim_zeros(i - 3, 'f')
    np.tril(m), np.triu(t, 1), np.tril(v, -1), np.diag(v), np.diag(u, 2), np.diag(u, -1), np.diag(m, 1), np.diagflat(a2)
    np.meshgrid(u, v), np.meshgrid(u, v, i, indexing='ij', sparse=True), np.meshgrid(u, v, w, copy=False)
    np.pad(m, 2), np.pad(m, ((1, 0), (2, 3)), constant_values=((s, 1), (2, -s))), np.pad(k, (1, 2), 'edge')
    np.pad(m, (2, 7), 'reflect'), np.pad(m, 4, 'symmetric'), np.pad(m, (6, 1), 'wrap'), np.pad(v, 40, 'reflect')
    np.pad(m, (2, 9), 'reflect', reflect_type='odd'), np.pad(m, (7, 2), 'symmetric', reflect_type='odd')
    np.pad(m, 2, 'linear_ramp', end_values=(s, 1)), np.pad(m, 1, 'maximum'), np.pad(m, 1, 'minimum', stat_length=2)
    np.pad(m, 1, 'mean', stat_length=(1, 9)), np.pad(v, 2, 'median'), np.pad(k, 1, 'mean'), np.pad(v, 1, 'empty')[1:-1]
""")

CREATION = lines("""
    np.zeros(3), np.ones((2, 3), int, 'F'), np.empty((2, 0)), np.full((2, 5), v), np.full(3, s), np.full(2, 7, 'f4')
    np.zeros_like(m), np.ones_like(i, float), np.empty_like(m).shape, np.full_like(m, s, shape=4), np.full_like(i, 2.5)
    np.eye(3), np.eye(2, 4, 1, int), np.identity(2, bool), np.tri(3, 4, -1), np.indices((2, i[0])), np.indices((2, 3), sparse=True)
    np.arange(4), np.arange(9, 2, -3), np.arange(0, 1, 0.1), np.arange(s, 3, s / 2), np.arange(i[0]), np.arange(3, dtype='f4')
    np.linspace(0, 1, 7), np.linspace(s, 2, 4, retstep=True), np.linspace(u, 2, 4, False, axis=1), np.linspace(s, 2, 1)
    np.linspace(j[1], j[0], 7, dtype=int), np.logspace(0, s, 4), np.logspace(u, 1, 3, base=1 + s, axis=-1), np.logspace(0, 1, 3)
    np.geomspace(s, 9, 4), np.geomspace(-p, -5, 3, endpoint=False, axis=1), np.geomspace(1, 8, 4)
    np.array([[s, 1], [v[0], i[0]]]), np.array(v, ndmin=3), np.asarray([v, w]), np.asanyarray(i, 'f4'), np.copy(m)
    np.ascontiguousarray(m.T).strides, np.asfortranarray(m).strides, np.isfortran(m.T), np.asarray_chkfinite(v)
    np.require(m, float, ['F', 'W']), np.fromiter((x * x for x in v), float, 3), m.copy(), v.astype(int), v[0].astype(complex)
    np.astype(i, bool), odd[5:].astype(float), v.astype(float, copy=False) is v, v[0].item(), m.item(1, 2), m.item(7), m.tolist()
    np.float64(s), np.float32(i), np.float16(i[0]), np.complex128(v[0]), np.complex64(i[0]), np.bool_(v), np.complex128(s, 2)
    [np.dtype(code).type(i[0]) for code in 'bBhHiIlLqQ']
    m.flat[::4] = u; n.T.flat[2] = s; m, n, m.flat[[1, 7]], sum(m.T.flat), np.sum(m.flat)
    np.shape(m), np.ndim([v, w]), np.size(m, 1), np.isscalar(s), np.isscalar(v), np.iterable(v[0]), np.iscomplexobj(z)
    np.isrealobj(z), np.result_type(odd, s).itemsize, np.can_cast(v, 'f4'), np.common_type(i, odd) is np.float64
    a3[np.diag_indices_from(a3)], m[np.tril_indices_from(m, 1)], m[np.triu_indices_from(m)]
    a5[np.triu_indices(5, i[4])], m[np.tril_indices(3, i[4], 5)]
""")

SELECTION = lines("""
    np.take(m, i), m.take(k, 1), np.take(t, -1, 1), np.take(v, j, mode='wrap'), np.take(v, j, mode='clip'), np.take(v, [])
    np.take_along_axis(m, k, 0), np.take_along_axis(m, i[None], 1), np.take_along_axis(m, i, None)
    np.put_along_axis(m, k[:1], v, 0); np.put_along_axis(n, i[:3], s, None); m, n
    np.put(m, i, u); n.put(j, s, 'clip'); np.putmask(v, mask, u); np.place(w, mask, u[:2]); m, n, v, w
    np.copyto(m, v, where=mask); np.copyto(odd, 1.5); n.fill(s); m, n, odd
    y = a5[:, :2].copy(); np.fill_diagonal(y, u, True); np.fill_diagonal(m, u[:2]); np.fill_diagonal(a3, s); y, m, a3
    y = t[:, :2, :2].copy(); np.fill_diagonal(y, s); y
    np.nonzero(k), (m > 0).nonzero(), np.flatnonzero(k), np.argwhere(k), np.argwhere(i[0])
    np.compress(mask, m, 1), m.compress(mask[:2], 0), np.extract(m > 0, n), m[np.ix_(k[0], mask)]
    np.select([v > 0.5, v > 0], [np.sqrt(v), m], s), np.select([mask], [i]), np.choose(k, [v, s, w]), k.choose(m)
    np.choose(j, m, mode='wrap'), np.choose(j, m, mode='clip'), np.unravel_index(i, (2, 3)), np.unravel_index(i, (2, 3), 'F')
    np.ravel_multi_index(k, (3, 4)), np.ravel_multi_index((i, j), (3, 4), ('clip', 'wrap'), 'F')
""")

CALLBACKS = lines("""
    np.apply_along_axis(np.sum, 1, t), np.apply_along_axis(lambda x, y: np.outer(x, y), 0, m, v[:2])
    np.apply_over_axes(np.sum, t, [0, 2]), np.fromfunction(lambda row, column, by: row * by + column, (2, 3), by=s)
    np.piecewise(v, [v < -0.5, v > 0.5], [lambda x: x - x.mean(), np.log, s]), np.piecewise(v, v > 0, [np.sqrt])
    np.vectorize(lambda x, y: x * y if x > 0 else y)(m, y=v), np.vectorize(lambda x: (x, x > 0), 'dd')(v)
    np.vectorize(np.dot, signature='(n),(n)->()')(m, v), np.vectorize(lambda x, y: x * y.sum(), excluded=[1])(u, v)
""")
