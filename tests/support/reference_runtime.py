"""A second runtime, which follows docs/format.md in 64-bit integers and imports nothing of the first.

A vector is (mantissas, exponent). It runs one sequence, a step at a time.
"""

import math
import struct
import zlib
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np

ABSENT = -1  # words are read as signed
TAKES_BYTES, IS_BASIS = 256, 512
LOG2_E = 1549082005
OPERATIONS = [
    *("scan", "loop", "input", "output", "embedding", "dense", "gru", "seed_gru", "recall", "remember"),
    *("constant", "combine", "spread", "concat", "relu", "sigmoid", "tanh", "exp", "curve", "reciprocal"),
    *("softmax", "log_softmax", "normalize", "reduce", "repeat", "window", "gather", "band_dense"),
    *("depthwise", "lstm", None, None, "band_gru", "relu_gru", "band_function", "affine", "rectify", "step"),
    *("hypot", "divide", "log", "power", "sine", "frames", "retain", "unpack", "interpolate", "fourier"),
    *("inverse_fourier", "filterbank", "magnitudes", "matmul"),
]
ACROSS_STEPS = "window", "retain", "interpolate"
ROOT = 115862, -491084, 2148204, -12898741, 154981523, 929886784
INVERSE = 141657, -424970, 956184, -2868551, 8844698, -26534093, 79535878, -238607634, 715827883
LOG2 = 121134, -421278, 1261998, -4737520, 19127103, -86068965, 516360586, -445642844
EXP2 = 1016701, 4804775, 29989790, 128925157, 372134483, 536870857
SINE = 81428, -2509412, 42783199, -346799153, 843314853
MODULUS = -179897322, 22465144, -199945654, 739444752, 1481010823
MODULUS_FACTORS = np.array([483183821, 27170857, -295279002, -523285483])
FIELDS = {
    "SUMM": "inputs outputs clocks values matrices ops can_stream operand_width state_words "
    "start_state table",
    "PORT": "width clock tokens",
    "CLCK": "kind parent grow stride limit row_words slots",
    "VALU": "region offset stride column width slot",
    "MATX": "layout rows columns weights residual residual_start residual_rows factors factor_step exponent "
    "bias bias_exponent headroom",
    "OPER": "code out a b arg0 arg1 arg2 arg3 arg4",
}


def sections_of(file):
    """Each section's (required, bytes), by tag."""
    magic, version, size, checksum, count = struct.unpack_from("<4s4I", file)
    assert (magic, version, checksum) == (b"EGRU", 1, zlib.crc32(file[16:size]))
    table = struct.iter_unpack("<4s3I", file[20 : 20 + 16 * count])
    return {tag.decode(): (required, file[start : start + size]) for tag, required, start, size in table}


def records(file, tag):
    names = FIELDS[tag].split()
    rows = struct.iter_unpack(f"<{len(names)}i", sections_of(file)[tag][1])
    return [SimpleNamespace(**dict(zip(names, row, strict=True))) for row in rows]


def operations(file):
    """Each as (name, out, a, b, arguments)."""
    rows = (tuple(vars(op).values()) for op in records(file, "OPER"))
    return [(OPERATIONS[code], out, a, b, arguments) for code, out, a, b, *arguments in rows]


def clamp(number, least, most):
    return min(max(number, least), most)


def bits(v):
    return int(np.abs(v).max()).bit_length()


def top(v, e):
    return e + bits(v) if v.any() else -900


def mul30(a, b):
    return (a * b + 2**29) >> 30


def shift(v, s):
    r = min(-s, 31)
    return v << min(s, 31) if s >= 0 else (v + min(2 ** (r - 1), 2**30 - 1)) >> r


def align(v, e, f):
    return shift(v, e - f)


def fit(v, e, f, most=2**29):
    s = min(e - f, 29)
    limit = 2**30 if s < 0 else most >> s
    return shift(v.clip(-limit, limit), s)


def join(parts):
    f = clamp(max(top(*part) for part in parts) - 30, -900, 900)
    return np.concatenate([align(*part, f) for part in parts]), f


def combine(kind, a, b):
    a_top, b_top = top(*a), top(*b)
    if kind == 4:
        return mul30(align(*a, a_top - 30), align(*b, b_top - 30)), a_top + b_top - 30
    f = max(a_top, b_top) - 29
    return (np.add, np.subtract, np.maximum, np.minimum)[kind](align(*a, f), align(*b, f)), f


def divide(v, d):
    n = d.bit_length()
    j = max(n - 32, 0)
    return mul30(v, 2 ** (29 + n - j) // (d >> j)), 1 - n


def narrowing(matrix, v, e, least):
    """The operand's shift, and the product's rise."""
    s = max(bits(v) - 15, least) + matrix.headroom
    return s, e + s + matrix.exponent + 16 - matrix.bias_exponent


def scaled_sums(matrix, v, s):
    x = ((v + (2**s >> 1)) >> s).clip(-32768, 32767)
    if matrix.layout & TAKES_BYTES:
        step = min((int(np.abs(v).max()) >> s) // 127 + 1, 258)
        x = down(down(v, s) * (2**22 // step), 22) * step
    return ((matrix.weights @ x + (matrix.residual @ x >> 8)) * matrix.factors) >> 16


def cell_product(basis, matrix, v, e, least, addend, fixed):
    if basis:
        s, _ = narrowing(basis, v, e, least)
        v, e, least = scaled_sums(basis, v, s) + basis.bias, e + s + basis.exponent + 16, 0
    return product(matrix, v, e, least, addend, fixed)


def product(matrix, v, e, least, addend, fixed):
    s, rise = narrowing(matrix, v, e, least)
    p = scaled_sums(matrix, v, s)
    if rise <= 0:
        return (p >> min(-rise, 31)) + addend, matrix.bias_exponent
    if fixed:
        r = min(rise, 29)
        return (p.clip(-(2**29 >> r), 2**29 >> r) << r) + addend, matrix.bias_exponent
    return p + (addend >> min(rise, 31)), matrix.bias_exponent + rise


def band_dense(matrix, v, e, width, fixed, least, stride):
    rise = 0 if fixed else max(narrowing(matrix, v, e, least)[1], 0)
    windows = (v[band * stride :][: matrix.columns] for band in range(width // matrix.rows))
    parts = [product(matrix, x, e - rise, least, shift(matrix.bias, -rise), True)[0] for x in windows]
    return np.concatenate(parts), matrix.bias_exponent + rise


def settle(v, e, least):
    f = max(top(v, e) - 28, least)
    return align(v, e, f), f


def lengths(v):
    return np.frexp(v)[1].astype(np.int64)


def sizes(v):
    return np.minimum(np.abs(v), 2**30 - 1)


def down(v, r):
    return (v + (1 << r >> 1)) >> r


def wrap(v):
    return (v + 2**31) % 2**32 - 2**31


def polynomial(terms, x):
    y = 0
    for term in terms:
        y = mul30(y, x) + term
    return y


def of_mantissa(terms, v):
    return polynomial(terms, (4 * (v << 30 - lengths(v)) - 3 * 2**30) * (v > 0))


def root(v):
    s, y = 30 - lengths(v), of_mantissa(ROOT, v)
    return down(np.where(s & 1, mul30(y, 759250125), y), s >> 1)


def matmul(a, b, rows, depth, columns):
    (x, e), (y, g) = a, b
    s, t = max(30 - bits(x), 0), 30 - bits(y) - bits(depth)
    terms = mul30(shift(x, s).reshape(-1, rows, depth, 1), shift(y, t).reshape(-1, 1, depth, columns))
    return terms.sum(2).reshape(-1), e - s + g - t + 30


def hypot(a, b, is_fourth):
    f = max(top(*a), top(*b)) - 30
    pair = sizes(np.array([align(*a, f), align(*b, f)]))
    s = 30 - lengths(pair.max(0))
    squares = mul30(pair << s, pair << s)
    if is_fourth:
        y = mul30(root(sizes(root(mul30(squares, squares).sum(0) >> 1))), 638450708)
    else:
        y = mul30(root(squares.sum(0) >> 1), 759250125)
    return down(y, s) * pair.any(0), f + 1


def quotient(a, b):
    x, y, signs = sizes(a[0]), sizes(b[0]), np.sign(a[0] * b[0])
    n = np.where(signs, lengths(x) - lengths(y), -64)
    q = mul30(x << 30 - lengths(x), of_mantissa(INVERSE, y)) >> 1
    return signs * down(q, np.minimum(n.max() - n, 30)), n.max() - 28 + a[1] - b[1]


def log2(v, e):
    return ((lengths(sizes(v)) + e).clip(-250, 250) << 22) + down(of_mantissa(LOG2, sizes(v)), 8)


def power(v, e, exponent):
    p = mul30(log2(v, 0), exponent) + (exponent * e >> 8) % 2**18
    w = p[v > 0].max() >> 18 if (v > 0).any() else 0
    y, r = polynomial(EXP2, p % 2**18 << 12), w - (p >> 18)
    return down(y, r.clip(0, 30)) * ((v > 0) & (r <= 30)), w + (exponent * e >> 26) - 29


def sine(v, e, phase):
    f = top(v, e)
    q = np.abs(wrap(shift(mul30(align(v, e, f - 30), 683565276), f) + phase + 2**30)) - 2**30
    return mul30(q, polynomial(SINE, mul30(q, q))), -29


def curve(v, e, table):
    f = max(top(np.maximum(v, 0), e) - 29, -26)
    q = fit(v, e, -20).clip(-(2**24), 2**24 - 1) + 2**24
    c, t = table[q >> 19].T, q & (2**19 - 1)
    y = c[3]
    for i in (2, 1, 0):
        y = c[i] + (y * t >> 19)
    relu = np.maximum(v, 0) << clamp(e - f, 0, 31) >> clamp(f - e, 0, 31)
    return relu + (y >> min(f + 26, 31)), f


def reciprocal(v, e):
    n = 29 + min((bits(element) for element in v if element), default=32)
    return np.sign(v) * (2**n // np.maximum(np.abs(v), 1)), -n - e


def logarithm(total):
    n = total.bit_length() - 31
    if n < 0:
        return 0
    x = total >> n
    for _ in range(18):
        x = x * x >> 30
        carry = x >> 31
        x, n = x >> carry, 2 * n + carry
    return mul30(n << 6, 744261118)


def normalize(v, e, centre, mantissa, exponent):
    f = top(v, e) - 29
    c = align(v, e, f)
    if centre:
        c = c - np.sign(c.sum()) * (abs(c.sum()) // len(c))
    u = max(top(c, f), (exponent + 31) >> 1) - 21
    c = align(c, f, u - 9)
    epsilon = mantissa << 12 >> min(2 * u + 12 - exponent, 63)
    return divide(c, math.isqrt((int(((c >> 9) ** 2).sum()) // len(c) + epsilon) << 18) | 1)


def window_places(t, steps, n, taps, stride, dilation, before, padding, anchor):
    """The step that each tap reads, or None for zeros."""
    overhang = (steps - 1) * stride + (taps - 1) * dilation + 1 - n
    origin = (-before, -overhang, -(max(overhang, 0) >> 1), -before)[anchor]
    for tap in range(taps):
        place = origin + t * stride + tap * dilation
        place = n - 1 - place if anchor == 3 else place
        outside = None, clamp(place, 0, n - 1), clamp(n - 1 - abs(n - 1 - abs(place)), 0, n - 1), place % n
        yield place if 0 <= place < n else outside[padding]


def frame_of(samples):
    u = np.array(samples, np.float64)
    e = max(math.frexp(np.abs(u).max())[1] - 30, -80) if u.any() else -80
    return (np.sign(u) * np.floor(np.ldexp(np.abs(u), -e) + 0.5)).astype(np.int64), e


def turned(x, by):
    """A complex number is a real and an imaginary part, on the first axis."""
    return np.array([mul30(x[0], by[0]) + mul30(x[1], -by[1]), mul30(x[0], by[1]) + mul30(x[1], by[0])])


def crossed(a, b):
    ib = np.array([-b[1], b[0]])
    return a - ib, a + ib


def butterfly(x):
    if len(x) == 2:
        return x[0] + x[1], x[0] - x[1]
    s, d = x[1] + x[-1], x[1] - x[-1]
    if len(x) == 3:
        return x[0] + s, *crossed(x[0] - down(s, 1), mul30(d, 929887697))
    if len(x) == 4:
        y1, y3 = crossed(x[0] - x[2], d)
        return x[0] + x[2] + s, y1, x[0] + x[2] - s, y3
    t, g, (c1, s1, c2, s2) = x[2] + x[3], x[2] - x[3], (331804471, 1021189159, -868675383, 631129609)
    y1, y4 = crossed(x[0] + mul30(s, c1) + mul30(t, c2), mul30(d, s1) + mul30(g, s2))
    y2, y3 = crossed(x[0] + mul30(s, c2) + mul30(t, c1), mul30(d, s2) - mul30(g, s1))
    return x[0] + s + t, y1, y2, y3, y4


def radix_of(left):
    return 2 if bits(left & -left) % 2 == 0 else next(r for r in (5, 3, 4) if left % r == 0)


def transform(z, table):
    """The result, and the bits that it lost."""
    z, lost = z[:, None], 0
    while (left := z.shape[2]) > 1:
        radix = radix_of(left)
        done, b = z.shape[1], bits(radix - 1)
        turns, table = np.split(table, [2 * (radix - 1) * done])
        legs, turns = np.split(z, radix, 2), turns.reshape(radix - 1, 2, done, 1)
        legs = [turned(x, turns[i - 1]) if i and radix > 2 else down(x, b) for i, x in enumerate(legs)]
        z, lost = np.concatenate(butterfly(legs), 1), lost + b
    return z[..., 0], lost


def untangle(z, table, sign):
    m = z.shape[1] - 1
    k, y = np.arange(m // 2 + 1), np.zeros_like(z)
    (a, b), (c, d), (cosines, sines) = z[:, k], z[:, m - k], table[2 * m - 2 :].reshape(2, -1)
    even, odd = down(np.array([a + c, b - d]), 2), turned((b + d, c - a), (sign * cosines, sines))
    y[:, m - k] = even[0] - odd[0], odd[1] - even[1]
    y[:, k] = even + odd
    return y


def fourier(v, e, size, table, is_inverse):
    s = 29 - bits(v)
    if is_inverse:
        z = shift(v, s).reshape(2, -1)
        z[1, [0, -1]] = 0
        z, lost = transform(untangle(z, table, -1)[::-1, :-1], table)
        return z[::-1].T.ravel(), e - s + lost + 2
    z, lost = transform(np.pad(shift(v, s), (0, size - len(v))).reshape(-1, 2).T, table)
    return untangle(np.hstack([z, z[:, :1]]), table, 1).ravel(), e - s + lost + 1


def folded(y):
    """The nine rows, from sixteen."""

    def over_root_2(x):
        return x + mul30(x, -314491699)

    a, b, c, d = y.reshape(4, 4, -1)
    s, g, z = a + b + c + d, a - b + c - d, np.stack([a - c, d - b], 1)
    even, odd = g[::2], over_root_2(np.array([g[1] - g[3], g[1] + g[3]]))
    z[1] += turned(z[1], (-81733730, -410903207))
    z[2] = over_root_2(np.array([z[2, 0] + z[2, 1], z[2, 1] - z[2, 0]]))
    z[3] = np.array([z[3, 1], -z[3, 0]])
    z[3] += turned(z[3], (-81733730, 410903207))
    first, last = ((s[0] + s[2] + sign * (s[1] + s[3]), 0 * s[0]) for sign in (1, -1))
    return np.stack([first, s[:2] - s[2:], even + odd, even - odd, *butterfly(z), last], 1)


def in_place(z, twiddles):
    """z is (2, transforms, points, neighbours), and each transform has a row of twiddles."""
    shape, groups = z.shape, 1
    while (left := shape[2] // groups) > 1:
        radix = radix_of(left)
        turns, twiddles = np.split(twiddles, [2 * (radix - 1) * groups], 1)
        turns = turns.reshape(-1, groups, radix - 1, 2, 1).transpose(2, 3, 0, 1, 4)
        first, *others = np.moveaxis(z.reshape(2, shape[1], groups, radix, -1), 3, 0)
        z = np.stack(butterfly([first >> 2 + (radix == 5), *map(turned, others, turns)]), 3)
        groups *= radix
    return z.reshape(shape)


def modulus(z):
    z = z.clip(-(2**29), 2**29 - 1)
    s = 29 - lengths(np.maximum(z, ~z).max(0))
    q = mul30(z << s, z << s).sum(0)
    r = 30 - lengths(q)
    y = polynomial(MODULUS, (q << r) - 2**30)
    return down(y + mul30(y, MODULUS_FACTORS[r.clip(0, 3)]), s + 1) * (q > 0)


def magnitudes(v, size, read_factors, places):
    length = size // 16 if size % 256 else 16
    in_row = size // 16 // length
    count = (17 * in_row + 1) // 2
    blocks = -(-count // 16)
    ends = np.cumsum([-(-len(v) // 16) * 16, 18 * (in_row - 1), 32 * blocks * (length - 1)])
    window, across, along = np.split(read_factors(ends[2]) >> 2, ends[:2])
    z = folded(np.pad(mul30(v, window[: len(v)]), (0, size - len(v))))
    z = in_place(z.reshape(2, 9, in_row, length), across.reshape(9, -1))
    along = along.reshape(blocks, -1, 16).swapaxes(1, 2).reshape(16 * blocks, -1)
    z = in_place(z.reshape(2, -1, length, 1)[:, :count], along[:count])
    return modulus(z[:, places // 16 // length * 16 + places % 16, places // 16 % length, 0])


def filterbank(v, e, filters, weights, exponent, is_norm):
    s, rows = max(30 - bits(v), 0), []
    for (first, count), w in zip(filters, np.split(weights, np.cumsum(filters[:-1, 1])), strict=True):
        x = v[first : first + count] << s
        if is_norm:
            total = min(int((mul30(x, w) ** 2).sum()), 2**60 - 1)
            r = (60 - total.bit_length()) // 2
            rows.append(down(root(np.int64(total << 2 * r >> 30 & ~31)), r) * (total > 0))
        else:
            rows.append(down(int(x @ w), 30))
    return np.array(rows), e - s + exponent


def interpolation(kind, t, steps, n):
    """The step at or before the place, and the next one's share."""
    if kind > 2:
        at, new, old = np.float32([t, steps, n])
        return min(int(at * (old / new) if kind == 3 else at / (new / old)), n - 1), 0
    place, unit = (
        (t * n, steps),
        (max(2 * t * n + n - steps, 0), 2 * steps),
        (t * (n - 1), max(steps - 1, 1)),
    )[kind]
    return place // unit, (place % unit << 30) // unit if kind and place // unit + 1 < n else 0


def to_shorts(v, e, exponent):
    if e - exponent < -30:
        return 0 * v
    return (down(v, max(exponent - e, 0)) << clamp(e - exponent, 0, 15)).clip(-32768, 32767)


def from_floats(x, offsets, scales):
    u = ((x.astype(np.float32) - offsets) * scales).astype(np.float64)
    e = max(math.frexp(np.abs(u).max())[1] - 30, -80) if u.any() else -80
    return np.trunc(np.ldexp(u, -e)).astype(np.int64), e


def to_floats(v, e):
    exact = np.ldexp(v.astype(np.float64), e)
    with np.errstate(over="ignore"):
        return np.where(np.abs(exact) < 2.0**-126, 0, exact).astype(np.float32)


class FloatMemory(tuple):
    """An LSTM's c as others read it. It keeps its `floats` too."""


def unfloat_memory(floats, shared):
    exponent = shared(np.maximum(np.frexp(floats)[1].astype(np.int64) - 28, -24))
    return np.ldexp(floats.astype(np.float64), -exponent).astype(np.int64), exponent


class Runtime:
    """Keeps its state from one call to the next. With `short_exponent`, its outputs are int16."""

    def __init__(self, file, short_exponent=None):
        self.short_exponent, self.histories, self.held = short_exponent, {}, {}
        self.data, self.ops = sections_of(file)["DATA"][1], operations(file)
        (self.summary,), self.ports, self.clocks, self.values, self.matrices = (
            records(file, tag) for tag in ("SUMM", "PORT", "CLCK", "VALU", "MATX")
        )
        self.table = self.array("<i2", self.summary.table, 4, 16)
        self.state = self.array("<i4", self.summary.start_state, self.summary.state_words)
        self.delays, self.waiting = {}, [0] * len(self.clocks)
        for m in self.matrices:
            residual = self.array("i1", m.residual, m.residual_rows, m.columns)
            m.residual = np.pad(
                residual, [(m.residual_start, m.rows - m.residual_start - len(residual)), (0, 0)]
            )
            m.weights = self.weights(m, m.layout % TAKES_BYTES // 2)
            m.factors = np.resize(self.array("<i2", m.factors, m.rows if m.factor_step else 1), m.rows)
            m.bias = self.array("<i4", m.bias, m.rows)

    def weights(self, m, width):
        if width < 2:
            return self.array("i1", m.weights, m.rows, m.columns)
        blocks = self.array("u1", m.weights, -(-m.rows // 8), 1, m.columns, width)
        fields = (blocks << 8 * np.arange(width)).sum(-1) >> width * np.arange(8)[:, None]
        half = 2 ** (width - 1)
        return ((fields + half) % (2 * half) - half).reshape(-1, m.columns)[: m.rows]

    def cell_matrices(self, first):
        """The basis, or None, and the matrices from there on."""
        found = self.matrices[first:]
        return found if found[0].layout & IS_BASIS else [None, *found]

    def array(self, dtype, offset, *shape):
        if offset == ABSENT:
            return np.zeros(shape, np.int64)
        return np.frombuffer(self.data, dtype, math.prod(shape), offset).reshape(shape).astype(np.int64)

    def feed(self, inputs):
        outputs = self.run(inputs, self.summary.can_stream == 2)
        for number, clock in enumerate(self.clocks):
            if clock.kind == 3:
                self.waiting[number] += self.steps[clock.parent] - self.steps[number] * clock.stride
        return outputs

    def run(self, inputs, is_open=False):
        """Inputs and outputs are (steps, width)."""
        self.is_open = is_open
        self.inputs, self.stored, self.steps = inputs, {}, []
        for clock in self.clocks:
            self.steps.append(self.count_steps(clock))
        ports = self.ports[self.summary.inputs :]
        dtype = np.float32 if self.short_exponent is None else np.int16
        self.outputs = [np.zeros((self.steps[port.clock], port.width), dtype) for port in ports]
        for start, (name, *_, (count, clock, reverse, _, _)) in enumerate(self.ops, 1):
            if name == "scan":
                self.clock = clock
                self.scan(self.ops[start : start + count], self.steps[clock], reverse)
        return self.outputs

    def count_steps(self, clock):
        if clock.kind < 2:
            return len(self.inputs[clock.parent]) if clock.kind else clock.limit
        n = self.steps[clock.parent]
        if clock.kind == 4 and self.is_open:
            return n * clock.stride
        if clock.kind == 4:
            return self.steps[clock.limit] if clock.limit else max(n * clock.stride + clock.grow, 0) * (n > 0)
        if clock.kind == 3:
            grow = clock.grow + (self.waiting[len(self.steps)] - clock.limit) * self.is_open
            return max(n + grow, 0) // clock.stride * (n > 0)
        return min(max(n + clock.grow, 0) // clock.stride, clock.limit or math.inf) if n else 0

    def scan(self, ops, steps, reverse):
        for name, out, _, _, (kind, state, *_) in ops:
            if name == "reduce":
                j = max(30 - bits(max(steps, 1)), 0)
                zero = np.zeros(self.values[out].width, np.int64)
                self.write(out, 0, (zero + (max(steps, 1) << j), -j) if kind == 4 else (zero, -900))
                if self.is_open and state in self.held:
                    self.write(out, 0, self.held[state])
        for visit, t in enumerate(range(steps)[:: -1 if reverse else 1]):
            for name, out, a, b, arguments in ops:
                if name == "reduce":
                    self.reduce(out, self.read(a, t), arguments[0], t, steps, visit)
                    if arguments[1]:
                        self.held[arguments[1]] = self.read(out, 0)
                elif result := self.apply(name, out, a, b, arguments, t, steps):
                    self.write(out, t, result)

    def key(self, number, t):
        value = self.values[number]
        return value.region, value.slot, t if value.region > 1 else 0

    def read(self, number, t):
        value, (v, e) = self.values[number], self.stored[self.key(number, t)]
        return v[value.column : value.column + value.width], e

    def write(self, number, t, vector):
        assert np.abs(vector[0]).max() <= 2**30
        self.stored[self.key(number, t)] = vector[0], clamp(int(vector[1]), -900, 900)

    def reduce(self, out, vector, kind, t, steps, visit):
        if (t == steps - 1, t == 0, visit == 0, visit == 0, False)[kind]:
            self.write(out, 0, vector)
        elif kind in (2, 3):
            self.write(out, 0, combine(0 if kind == 2 else 2, self.read(out, 0), vector))

    def apply(self, name, out, a, b, arg, t, steps):
        width = 0 if out == ABSENT else self.values[out].width
        v, e = (
            (None, None)
            if a == ABSENT or name in ACROSS_STEPS or (name == "unpack" and width)
            else self.read(a, t)
        )
        match name:
            case "input":
                offsets, scales = (np.frombuffer(self.data, "<f4", width, at) for at in arg[1:3])
                return from_floats(self.inputs[arg[0]][t], offsets, scales)
            case "output":
                self.outputs[arg[0]][t] = self.numbers(v, e)
            case "embedding":
                m, row = self.matrices[arg[0]], self.inputs[arg[2]][t, 0]
                found = (256 * m.weights[row] + m.residual[row]) * m.factors[row], m.exponent - 8
                return (fit(*found, m.bias_exponent), m.bias_exponent) if arg[1] else found
            case "dense":
                return product(self.matrices[arg[0]], v, e, arg[2], self.matrices[arg[0]].bias, arg[1])
            case "gru":
                h = self.state[arg[1] :][:width]
                h[:] = self.gru(v, h, arg)
                return h.copy(), -24
            case "band_gru":
                return self.band_gru(v, width, arg)
            case "relu_gru":
                return self.relu_gru(v, self.read(b, t), width, arg)
            case "lstm":
                return self.lstm(v, width, self.cell_matrices(arg[0])[:2], *arg[1:4])
            case "gather":
                return self.gather(self.array("<i4", arg[1], arg[0], 7), width, t)
            case "band_dense":
                return band_dense(self.matrices[arg[0]], v, e, width, *arg[1:4])
            case "depthwise":
                w = self.array("<i2", *arg[:3])
                windows = (v[band * arg[3] :][: w.size].reshape(w.shape) for band in range(width // arg[2]))
                return np.concatenate([(x * w >> 16).sum(0) for x in windows]), e
            case "matmul":
                return matmul((v, e), self.read(b, t), *arg[:3])
            case "band_function":
                return self.band_function(v, e, OPERATIONS[arg[3]], arg[4], arg[:3])
            case "affine":
                (scales, g), shifts = (self.pattern(at, width) for at in arg[:2])
                f = max(top(v, e) + g, shifts[1]) + 1
                return mul30(align(v, e + g + 30, f), scales) + align(*shifts, f), f
            case "rectify":
                slopes, g = self.pattern(arg[0], width)
                return np.where(v < 0, mul30(v, slopes), v >> g + 30), e + g + 30
            case "step":
                return (v > 0) * 2**29, -29
            case "hypot":
                return hypot((v, e), self.read(b, t), arg[0])
            case "divide":
                return quotient((v, e), self.read(b, t))
            case "log":
                return np.where(v > 0, mul30(log2(v, e), 744261118), arg[0]), -22
            case "power":
                return power(v, e, arg[0])
            case "sine":
                return sine(v, e, arg[0])
            case "seed_gru":
                self.state[arg[0] :][: len(v)] = fit(v, e, -24, 62 * 2**24)
            case "recall":
                return self.delay(width, *arg[:2])[0]
            case "remember":
                self.delay(len(v), *arg[:2]).append(join([(v, e)]))
            case "constant":
                return self.array("<i4", arg[0], width), arg[1]
            case "combine":
                return combine(arg[0], (v, e), self.read(b, t))
            case "spread":
                return v.repeat(width), e
            case "concat":
                return join([self.read(part, t) for part in self.array("<i4", arg[1], arg[0])])
            case "relu":
                return np.maximum(v, 0), e
            case "sigmoid":
                return self.sigmoid(mul30(fit(v, e, -16), LOG2_E)), -30
            case "tanh":
                return self.tanh2(mul30(fit(v, e, -17), LOG2_E)), -24
            case "exp":
                p = mul30(fit(v, e, -16), LOG2_E)
                w = (p.max() + 0xFFFF) >> 16
                return self.decay(p - (w << 16)), w - 30
            case "curve":
                return curve(v, e, self.array("<i4", arg[0], 64, 4))
            case "reciprocal":
                return reciprocal(v, e)
            case "softmax" | "log_softmax":
                return self.softmax(v, e, name == "log_softmax")
            case "normalize":
                return normalize(v, e, *arg[:3])
            case "repeat":
                return v, e
            case "window":
                source = self.values[a]
                places = self.places(b, source.region, t, steps, width // source.width, *arg)
                return join(
                    [self.tap(a, b, place, (np.zeros(source.width, np.int64), 0)) for place in places]
                )
            case "frames":
                stride, port, before, padding, lag = arg
                places = self.places(
                    b, self.ports[port].clock, t, steps, width, stride, 1, before, padding, 0
                )
                return frame_of([self.tap(a, b, None if at is None else at - lag, 0, port) for at in places])
            case "retain":
                clock = self.ports[arg[2]].clock if a == ABSENT else self.values[a].region
                newest = [self.tap(a, b, at, None, arg[2]) for at in range(self.steps[clock] * self.is_open)]
                self.histories.setdefault(arg[0], deque(maxlen=arg[1])).extend(newest)
            case "unpack" if width:
                step, part = divmod(t + arg[0], self.values[a].width // width)
                if step >= self.steps[self.values[a].region]:
                    return np.zeros(width, np.int64), -900
                v, e = self.read(a, step)
                return v[part * width :][:width], e
            case "unpack":
                output = self.outputs[arg[1]]
                rows = self.numbers(v, e).reshape(-1, output.shape[1])
                for at, row in enumerate(rows, t * len(rows) - arg[0] * (not self.is_open)):
                    if 0 <= at < len(output):
                        output[at] = row
            case "interpolate":
                if not (n := self.steps[self.values[a].region]):
                    return np.zeros(width, np.int64), -900
                step, share = interpolation(arg[0], t, steps, n)
                change, f = combine(1, self.read(a, step + (share > 0)), self.read(a, step))
                return combine(0, (mul30(change, share), f), self.read(a, step))
            case "fourier" | "inverse_fourier":
                table = self.array("<i4", arg[1], arg[0] + 2 * (arg[0] // 4))
                return fourier(v, e, arg[0], table, name != "fourier")
            case "magnitudes":
                factors, places = partial(self.array, "<i4", arg[1]), self.array("<i4", arg[2], width)
                return magnitudes(v, arg[0], factors, places), e + arg[3]
            case "filterbank":
                filters = self.array("<i4", arg[0], width, 2)
                return filterbank(v, e, filters, self.array("<i4", arg[1], filters[:, 1].sum()), *arg[2:4])
        return None

    def numbers(self, v, e):
        return to_floats(v, e) if self.short_exponent is None else to_shorts(v, e, self.short_exponent)

    def places(self, retain, source, t, steps, taps, stride, dilation, before, *edges):
        """In a stream they count from the call's first step, and those of earlier calls are negative."""

        def lag(clock, other):
            is_child = self.clocks[other].kind == 3 and self.clocks[other].parent == clock
            return 0 if is_child else self.waiting[clock]

        if not self.is_open or retain == ABSENT:
            return window_places(t, steps, self.steps[source], taps, stride, dilation, before, *edges)
        first = t * stride - before + lag(source, self.clock) - lag(self.clock, source)
        return range(first, first + taps * dilation, dilation)

    def tap(self, a, retain, place, zeros, port=None):
        if place is not None and place >= 0:
            return self.inputs[port][place, 0] if a == ABSENT else self.read(a, place)
        past = self.histories.get(self.ops[retain][4][0], ()) if self.is_open else ()
        return past[place] if place is not None and -place <= len(past) else zeros

    def pattern(self, offset, width):
        exponent, period = self.array("<i4", offset, 2).tolist()
        return np.resize(self.array("<i4", offset + 8, period), width), exponent

    def gather(self, moves, width, t):
        parts = {number: self.read(number, t) for number in moves[:, 0]}
        f = join(parts.values())[1] if len(parts) > 1 else parts[moves[0, 0]][1]
        result = np.zeros(width, np.int64)
        for number, start, to, length, count, from_step, to_step in moves:
            runs, places = np.ogrid[:count, :length]
            result[to + runs * to_step + places] = align(*parts[number], f)[start + runs * from_step + places]
        return result, f

    def band_function(self, v, e, name, width, settings):
        if name == "normalize":
            f = (bits(width) + 1) // 2 - 29
            parts = (normalize(x, e, *settings) for x in v.reshape(-1, width))
        else:
            f = -29 if name == "softmax" else max(top(v, e) - 27, -24)
            parts = (self.softmax(x, e, name != "softmax") for x in v.reshape(-1, width))
        return np.concatenate([fit(*part, f) for part in parts]), f

    def delay(self, width, offset, steps):
        """Its vectors, oldest first."""
        if offset not in self.delays:
            w, words = -(-width // 16) * 16, self.state[offset:]
            ring = [(words[row * w :][:width], int(words[steps * w + row]) - 900) for row in range(steps)]
            oldest = words[steps * (w + 1)]
            self.delays[offset] = deque(ring[oldest:] + ring[:oldest], steps)
        return self.delays[offset]

    def tail(self, p, segment=None):
        k = np.minimum(np.abs(p) >> 16, 31)
        terms, t = self.table[:, segment or np.minimum(k, 15)], (np.abs(p) & 0xFFFF) - 0x8000
        m = terms[3]
        for i in (2, 1, 0):
            m = terms[i] + ((t * m + 2**14) >> 15)
        return m & 0xFFFF, k

    def sigmoid(self, p):
        m, k = self.tail(p)
        return np.where(p < 0, m << 14 >> k, 2**30 - (m << 14 >> k))

    def tanh2(self, p):
        m, k = self.tail(p)
        return np.where(p < 0, -1, 1) * (2**24 - (m << 9 >> k))

    def decay(self, p):
        m, k = self.tail(p, 15)
        return m << 14 >> k

    def softmax(self, v, e, is_log):
        half = int(bits(v) >= 30)
        d, g = shift(v - v.max(), -half), e + half
        y = self.decay(mul30(fit(d, g, -16), LOG2_E))
        total = int(y.sum()) | 1
        if not is_log:
            return divide(y, total)
        f = max(top(d, g) - 29, -24)
        r = min(f + 24, 31)
        return align(d, g, f) - ((logarithm(total) + (2**r >> 1)) >> r), f

    def gated(self, p, v):
        m, k = self.tail(p)
        small = down(v * (m >> 1) >> 16 << 2 >> k, 1)
        return np.where(p < 0, small, v - small)

    def recurrent_shares(self, given, h, e, least, fixed, arg):
        """r, z, and the candidate's product."""
        matrix, _, reset, least_z, most_z = arg
        basis, gate_matrix, candidate, *_ = self.cell_matrices(matrix)
        gates, _ = cell_product(basis, gate_matrix, h, e, least, given, True)
        r, z = gates[: len(h)], gates[-len(h) :].clip(least_z, most_z)
        x = mul30(self.sigmoid(r), h) if reset == 1 else h
        return r, z, cell_product(basis, candidate, x, e, least, candidate.bias, fixed)

    def gru(self, given, h, arg):
        r, z, (u, _) = self.recurrent_shares(given[: -len(h)], h, -24, 9, True, arg)
        if arg[2] == 0:
            m, k = self.tail(r)
            small = u * (m >> 1) >> 16 << 1 >> k
            u = np.where(r < 0, small, u - small)
        fresh, (m, k) = self.tanh2(given[-len(h) :] + u), self.tail(z)
        step = (((fresh - h) * (m >> 1) >> 16 << 2 >> k) + 1) >> 1
        return np.where(z < 0, fresh - step, h + step)

    def band_gru(self, given, width, arg):
        hidden = self.matrices[arg[0]].columns
        bands = np.split(given, width // hidden)
        if arg[1] == ABSENT:
            h = np.zeros(hidden, np.int64)
            return np.concatenate([h := self.gru(band, h, arg) for band in bands]), -24
        state = self.delay(width, arg[1], 1)
        old = fit(*state[0], -24, 62 * 2**24).reshape(-1, hidden)
        state[0] = np.concatenate([self.gru(*pair, arg) for pair in zip(bands, old, strict=True)]), -24
        return state[0]

    def relu_gru(self, given, share, width, arg):
        state = self.delay(width, arg[1], 1)
        h, e = settle(*state[0], -900)
        r, z, u = self.recurrent_shares(given, h, e, 13, False, arg)
        f = max(top(*share) - 27, top(*u) - 27, e)
        u = self.gated(r, align(*u, f)) if arg[2] == 0 else align(*u, f)
        fresh = np.maximum(align(*share, f) + u, 0)
        state[0] = fresh + self.gated(z, align(h, e, f) - fresh), min(f, 900)
        return state[0]

    def lstm_step(self, matrices, given, h, e, c, x):
        i, f, g, o = np.split(cell_product(*matrices, h, e, 9, given, True)[0], 4)
        s = np.minimum(x, 28)
        c = self.gated(f, c) + down(self.gated(i, self.tanh2(g)), s)
        q = c.clip(-(2**28 >> s), 2**28 >> s) << s
        return self.gated(o, self.tanh2(down(q * 23637 >> 16, 5))), c

    def lstm(self, given, width, matrices, h_at, c_at, takes_floats):
        bands = given.reshape(-1, matrices[1].rows)
        if h_at == ABSENT:
            states = [np.zeros((2, (matrices[1].rows // 4)), np.int64)]
            for band in bands:
                h, c = states[-1]
                states.append(self.lstm_step(matrices, band, h, -24, c, max(bits(len(bands)) - 4, 0)))
            return np.concatenate([h for h, _ in states[1:]]), -24
        state, memory = self.delay(width, h_at, 1), self.delay(width, c_at, 1)
        (h, e), (c, g) = state[0] if state[0][1] == -24 else settle(*state[0], -24), settle(*memory[0], -24)
        if is_float := g > -12 and takes_floats:
            floats = getattr(memory[0], "floats", None)
            floats = to_floats(*memory[0]) if floats is None else floats
            c, g = unfloat_memory(floats, lambda each: each)
        parts = (np.split(np.broadcast_to(each, width), len(bands)) for each in (h, c, g + 24))
        olds = zip(bands, *parts, strict=True)
        h, c = np.hstack([self.lstm_step(matrices, band, h, e, c, x) for band, h, c, x in olds])
        c = c.clip(1 - 2**28, 2**28 - 1) if not takes_floats and g == -12 else c
        state[0], memory[0] = (h, -24), (c, g)
        if is_float:
            memory[0] = FloatMemory(unfloat_memory(floats := to_floats(c, g), np.max))
            memory[0].floats = floats
        return state[0]
