"""The library routines, and the compositions with the most index arithmetic, on each back end."""

import pytest
from snippets import as_loss, assert_same_values, assert_slopes_match_differences, function_of, lines

CASES = lines("""
    la.cholesky(pd5), la.cholesky(pds5), la.cholesky(pd3), la.det(a5), la.det(a5 * mask), la.solve(a4, a4.mT)
    W, V = la.eigh(pd5); (V * np.log(W)) @ V.T, abs(la.qr(m).R), la.svdvals(t), la.pinv(m)
    np.sort(la.eigvals(z3)), np.fft.irfft(np.fft.rfft(long) ** 2), np.fft.ifft2(zm)
    np.cumsum(wide, 1), np.cumprod(1 + long[:20] / 4), np.median(long), np.sort(m), np.interp(m, grid, v)
    np.maximum.accumulate(wide.T), np.logical_or.accumulate(long > 1), np.convolve(long, long2[:40])
""")


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient(case, device):
    function, args = function_of(case)
    assert_same_values(function, args, device)
    assert_slopes_match_differences(as_loss(function, args), args, device)
