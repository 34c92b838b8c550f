"""ristretto255 in plain integers, from the formulas of RFC 9496, to check the Rust side against."""

P = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493
D = -121665 * pow(121666, -1, P) % P
SQRT_M1 = pow(2, (P - 1) // 4, P)
IDENTITY = (0, 1)


def _abs(x):
    return -x % P if x % P & 1 else x % P


def _inverse_root(v):
    root = pow(v, 3, P) * pow(v, 7 * (P - 5) // 8, P) % P
    return _abs(root if v * root * root % P in (1, SQRT_M1) else root * SQRT_M1)


def decode(encoding):
    s = int.from_bytes(encoding, "little")
    u1, u2 = 1 - s * s, 1 + s * s
    v = -D * u1 * u1 - u2 * u2
    root = _inverse_root(v * u2 * u2 % P)
    return _abs(2 * s * root * u2), u1 * root * root * u2 * v % P


def encode(point):
    x, y = point
    u1, u2 = (1 - y * y) % P, x * y % P
    root = _inverse_root(u1 * u2 * u2 % P)
    denominator, z_inverse = root * u2, root * root * u1 * u2 * u2 % P
    if u2 * z_inverse % P & 1:
        x, y, denominator = y * SQRT_M1, x * SQRT_M1, root * u1 * _inverse_root((-1 - D) % P)
    if x * z_inverse % P & 1:
        y = -y
    return _abs(denominator * (1 - y)).to_bytes(32, "little")


def add(a, b):
    t = D * a[0] * b[0] * a[1] * b[1]
    return (a[0] * b[1] + a[1] * b[0]) * pow(1 + t, -1, P) % P, (a[1] * b[1] + a[0] * b[0]) * pow(1 - t, -1, P) % P


def times(scalar, point):
    total = IDENTITY
    for bit in bin(scalar % ORDER)[2:]:
        total = add(add(total, total), point if bit == "1" else IDENTITY)
    return total


BASE = decode(bytes.fromhex("e2f2ae0a6abc4e71a884a961c500515f58e30b6aa582dd8db6a65945e08d2d76"))
