class Arcsinh(Function):
    @staticmethod
    def forward(ctx, x):
        y = np.arcsinh(x.array)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        return grad / np.cosh(y.array)


class Angle(Function):
    @staticmethod
    def forward(ctx, y, x):
        ctx.save_for_backward(y, x)
        return np.arctan2(y.array, x.array)

    @staticmethod
    def backward(ctx, grad):
        y, x = ctx.saved_tensors
        scaled = grad / (x * x + y * y)
        return reduce_broadcast(scaled * x, y.shape), reduce_broadcast(-scaled * y, x.shape)


class Cumprod(Function):
    @staticmethod
    def forward(ctx, x):
        y = np.cumprod(x.array)
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, y = (tensor.array for tensor in ctx.saved_tensors)
        grad_x, from_next_step = np.zeros(x.shape), 0.0
        for i in reversed(range(len(x))):
            total = grad.array[i] + from_next_step
            grad_x[i] = total * (y[i - 1] if i else 1)
            from_next_step = total * x[i]
        return grad_x


class Solve(Function):
    @staticmethod
    def forward(ctx, a, b):
        y = np.linalg.solve(a.array, b.array)
        ctx.save_for_backward(a, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        a, y = (tensor.array for tensor in ctx.saved_tensors)
        grad_b = np.linalg.solve(a.T, grad.array)
        return -grad_b.reshape(len(a), -1) @ y.reshape(len(a), -1).T, grad_b


class LogDet(Function):
    @staticmethod
    def forward(ctx, a):
        ctx.save_for_backward(a)
        return np.linalg.slogdet(a.array)[1]

    @staticmethod
    def backward(ctx, grad):
        (a,) = ctx.saved_tensors
        return grad * np.linalg.inv(a.array).T


class LambertW(Function):
    @staticmethod
    def forward(ctx, x):
        w = np.log(1 + x.array)
        for _ in range(20):
            w = w - (w * np.exp(w) - x.array) / ((1 + w) * np.exp(w))
        ctx.save_for_backward(x, w)
        return w

    @staticmethod
    def backward(ctx, grad):
        x, w = ctx.saved_tensors
        return grad / ((1 + w) * w.exp())
