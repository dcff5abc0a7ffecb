def recompute_gradients(f, inputs, grad):
    leaves = [x.detach().requires_grad_() for x in inputs]
    with minigrad.enable_grad():
        y = f(*leaves)
    y.backward(grad)
    return tuple(leaf.grad for leaf in leaves)


class Checkpoint(Function):
    @staticmethod
    def forward(ctx, f, *inputs):
        ctx.f = f
        ctx.save_for_backward(*inputs)
        return f(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return None, *recompute_gradients(ctx.f, ctx.saved_tensors, grad)


def checkpoint_layer(f, x):
    return Checkpoint.apply(f, x if x.requires_grad else x.detach().requires_grad_())


def repeatable(f):
    first = None

    def wrapped(*args):
        nonlocal first
        present = generator.get_state()
        if first is None:
            first = present
            return f(*args)
        generator.set_state(first)
        result = f(*args)
        generator.set_state(present)
        return result

    return wrapped


def run_in_segments(checkpoint, layers, x, size):
    for start in range(0, len(layers), size):
        x = checkpoint(functools.partial(run_layers, layers[start : start + size]), x)
    return x


def best_segment_size(n):
    return min(range(1, n + 1), key=lambda k: peak(n, k))
