def ridge_loss(w, x, y, strength):
    error = ((x @ w - y) ** 2).mean()
    penalty = (w**2).sum()
    return error + strength * penalty


def fit_line(x, y, steps, lr):
    slope = tensor(0.0, requires_grad=True)
    intercept = tensor(0.0, requires_grad=True)
    for _ in range(steps):
        slope.grad = intercept.grad = None
        loss = ((slope * x + intercept - y) ** 2).mean()
        loss.backward()
        with minigrad.no_grad():
            slope -= lr * slope.grad
            intercept -= lr * intercept.grad
    return slope, intercept


def squared_error(w, x, y):
    predictions = (x @ w).squeeze(1)
    return ((predictions - y) ** 2).mean()


def sinc(x):
    safe = minigrad.where(x == 0, 1, x)
    return minigrad.where(x == 0, 1, safe.sin() / safe)


def residual_block(w, x):
    h = (x @ w).tanh()
    return h + x


def logistic_loss(scores, labels):
    softplus = minigrad.stack([minigrad.zeros_like(scores), scores]).logsumexp(0)
    return (softplus - labels * scores).mean()


def starting_weights(inputs, hidden):
    first = minigrad.randn(inputs, hidden, requires_grad=True)
    second = minigrad.randn(hidden, requires_grad=True)
    return first, second


class MendedStage(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.array + np.sin(3 * x.array) / 4

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * (1 + 3 * (3 * x).cos() / 4)
