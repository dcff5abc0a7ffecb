def central_difference(f, x, h=1e-6):
    return (f(x + h) - f(x - h)) / (2 * h)


def ripple_gradient(x, y):
    by_u = np.cos(x * y)
    return by_u * y + 2 * x, by_u * x


def numeric_gradient(f, x, h=1e-6):
    gradient = np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        step = np.zeros(x.shape)
        step[index] = h
        gradient[index] = (f(x + step) - f(x - step)) / (2 * h)
    return gradient


def numeric_jacobian(f, x, h=1e-6):
    columns = [central_difference(lambda t, e=e: f(x + t * e), 0.0, h) for e in np.eye(len(x))]
    return np.stack(columns, axis=1)


def gradient_is_right(f, x, claimed, rtol=1e-4, atol=1e-6):
    numeric = numeric_gradient(f, x)
    if claimed.shape != numeric.shape:
        return False
    return np.all(np.abs(claimed - numeric) <= atol + rtol * np.abs(numeric))
