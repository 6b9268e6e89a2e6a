import html.parser
import linecache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitgrad
from jitgrad import check_grads, debug_nans, grad, hessian, jacobian, vmap
from jitgrad.debugging import profile
from jitgrad.ir.leaves import variable
from jitgrad.ir.routines import sorting

X = np.array([1.0, 0.0, 4.0])


def forward(x):
    harmless = np.where(x > 5, np.sqrt(x - 5), 0)
    y = np.sqrt(x - 2)  # here
    return np.sum(harmless + np.log(-x) * 0 + y)


def backward(x):
    y = np.sqrt(x)  # here
    return np.sum(np.cos(y))


def partly_masked(x):
    early = np.log(x - 2)
    late = np.arcsin(x)  # here
    return np.sum(np.concatenate([early, late])[[2, 3, 5]] ** 2)


def in_a_loop(x):
    total = 0.0
    for _ in range(30):
        x = x - 0.25
        total += np.sqrt(x[2])  # here
    return total


def backward_in_a_loop(x):
    total = 0.0
    for _ in range(16):
        x = x - 0.25
        y = np.sqrt(x[2])  # here
        total += np.cos(y)
    return total


def only_the_loss(x):
    return np.sum(np.log(x - 3))  # here


def in_a_product(x):
    a = np.outer(1 / x, x[::2])
    b = np.array([[1.0, 1.0], [-1.0, 1.0]])
    c = a @ b  # here
    return np.sum(c[:, 0] * x)


def from_a_constant(x):
    y = np.where(x > 0, x, np.nan)  # here
    return np.sum(y * x)


CAUSES = {
    forward: r"this line made a NaN at index \[0\], by sqrt\(-1\)",
    backward: r"the derivative of this line made an infinity at index \[1\], by divide\(1, 0\).* a NaN",
    partly_masked: r"this line made a NaN at index \[2\], by arcsin\(4\)",
    in_a_loop: r": this line made a NaN, by sqrt\(-0.25\), in step 16 ",
    backward_in_a_loop: "the derivative of this line .* in step 15 ",
    only_the_loss: r"by log\(-2\)",
    in_a_product: "by matmul",
    from_a_constant: "a NaN as a constant",
}


def blamed_line(error):
    file, line, _ = str(error.value).split(":", 2)
    return linecache.getline(file, int(line))


@pytest.mark.parametrize("f", CAUSES)
def test_the_line_that_first_made_a_nan_is_named(interpreted, f):
    for watched in (debug_nans(grad(f)), grad(debug_nans(f))):
        with pytest.raises(FloatingPointError, match=CAUSES[f]) as error:
            watched(X)
        assert "# here" in blamed_line(error)


def test_nans_are_found_under_other_transformations(interpreted):
    for watched, x in (
        (hessian(backward), X),
        (vmap(grad(backward)), np.stack([X + 1, X])),
        (jacobian(forward), X),
    ):
        with pytest.raises(FloatingPointError) as error:
            debug_nans(watched)(x)
        assert "# here" in blamed_line(error)


def test_masked_nans_are_no_fault_and_warm_calls_are_checked(device):
    watched = debug_nans(grad(lambda x: np.sum(np.where(x < 0, 0, np.sqrt(x))), device=device))
    assert_allclose(watched(np.array([-1.0, 4.0])), [0, 0.25])
    with pytest.raises(FloatingPointError, match=r"reads a NaN at index \[1\] of an input of shape \(2,\)"):
        watched(np.array([-1.0, np.nan]))
    assert_allclose(watched(np.array([1.0, -4.0])), [0.5, 0])


def test_a_step_that_makes_a_nan_changes_nothing(interpreted):
    weights = X.copy()
    with pytest.raises(FloatingPointError) as error:
        jitgrad.optim.SGD([weights], 0.1).step(debug_nans(lambda p: backward(p[0])))
    assert "# here" in blamed_line(error)
    assert_allclose(weights, X)


def test_right_derivatives_pass_the_check(interpreted):
    def f(model, scale):
        model["w"] *= 2
        return {"y": np.tanh(model["w"]) * scale, "k": np.argmax(model["w"]), "z": model["z"] ** 2}

    w = X / 5
    check_grads(f, ({"w": w, "z": 1 + 2j}, 3.0), order=2)
    assert_allclose(w, X / 5)
    check_grads(lambda x: np.sum(np.sin(x)), (X.astype(np.float32),))


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_wrong_derivatives_fail_the_check(interpreted, mode):
    slightly_off, flat = jitgrad.custom_jvp(np.sin), jitgrad.custom_jvp(np.sin)
    slightly_off.defjvps(lambda t, y, x: 1.001 * np.cos(x) * t)
    flat.defjvps(lambda t, y, x: jitgrad.stop_gradient(np.cos(x)) * t)
    with pytest.raises(AssertionError, match="but finite differences give"):
        check_grads(slightly_off, (X,), modes=[mode])
    check_grads(flat, (X,), modes=[mode])
    with pytest.raises(AssertionError, match=r"\w+ over \w+ mode"):
        check_grads(flat, (X,), order=2, modes=[mode])
    with pytest.raises(AssertionError, match="is nan"):
        check_grads(lambda x: np.cos(np.sqrt(x)), (np.float64(0),), modes=[mode])


class Page(html.parser.HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def marked_up(x, a):
    gate = np.floor(x)  # <script>alert("&amp;")</script>
    for _ in range(12):
        x = np.linalg.solve(a, np.sin(x))
    return np.sum(x * gate)


def test_the_picture_shows_steps_stops_and_lines_as_text(device, tmp_path):
    marked_up.__name__ = "<img src=x>"
    explanation = jitgrad.explain(grad(marked_up, device=device), np.ones(40), np.eye(40))
    explanation.save(tmp_path / "page.html")
    for page in map(Page, (explanation._repr_html_(), (tmp_path / "page.html").read_text("utf-8"))):
        assert not page.tags & {"script", "img", "link"}
        for text in (
            "grad(<img src=x>)",
            '<script>alert("&amp;")</script>',
            "stopped by floor",
            "Library call",
        ):
            assert text in page.text
        assert all(code in page.text for code in explanation.code)


def test_a_profile_gives_each_step_its_own_time_beside_its_lines(device, monkeypatch):
    now, routine = [0.0], sorting.argsort(variable((40,), X.dtype))
    monkeypatch.setattr(profile.time, "perf_counter", lambda: now[0])

    def slow_sort(*args, sort=routine.args[0].attrs.routine.run, **options):
        now[0] += 0.01
        sort(*args, **options)

    monkeypatch.setitem(vars(routine.args[0].attrs.routine), "run", slow_sort)

    def shuffle(x):
        scaled = x * 3
        for _ in range(12):
            x = np.sort(np.sin(x))
        return x + scaled

    found = jitgrad.explain(jitgrad.jit(shuffle, device=device), np.arange(40.0))
    assert found.times is None and "Profile" not in str(found)
    found = found.profile()
    assert sorted(found.times.values()) == pytest.approx([0] * (len(found.numbers) - 1) + [0.12])
    heading, slowest, line, *others = str(found).partition("Profile, ")[2].splitlines()
    assert heading == "120.00 ms in all" and "120.00 ms 100%" in slowest and "sort" in slowest
    assert line.endswith("x = np.sort(np.sin(x))") and any(x.endswith("scaled = x * 3") for x in others)
    text, number = Page(found._repr_html_()).text, found.numbers[max(found.times, key=found.times.get)]
    assert f"{number}120.00 ms" in text and "120.00 ms, 100%" in text


def test_a_profile_changes_nothing_and_needs_a_program_that_answers(put, monkeypatch):
    monkeypatch.setattr(profile, "_SECONDS", 0)

    def update(x, rows):
        x += np.random.normal() + x[rows].sum()

    x, state = put(np.ones((6, 40))), np.random.get_state()[1].copy()
    found = jitgrad.explain(update, x[::-2, 1:], put([0, 2])).profile()
    assert found.times.keys() == found.numbers.keys()
    assert x.sum() == 240 and np.array_equal(np.random.get_state()[1], state)
    with pytest.raises(ValueError, match="does not answer the call"):
        jitgrad.explain(update, x, put([9])).profile()
