class SGD:
    def __init__(self, params, lr, momentum=0.0):
        self.params, self.lr, self.momentum = list(params), lr, momentum
        self.velocities = [0] * len(self.params)

    def zero_grad(self):
        for p in self.params:
            p.grad = None

    def step(self):
        with minigrad.no_grad():
            for i, p in enumerate(self.params):
                if p.grad is not None:
                    self.velocities[i] = self.momentum * self.velocities[i] + p.grad
                    p -= self.lr * self.velocities[i]


class Adam:
    def __init__(self, params, lr, betas=(0.9, 0.999), eps=1e-8):
        self.params, self.lr, self.betas, self.eps = list(params), lr, betas, eps
        self.m, self.v, self.t = [0] * len(self.params), [0] * len(self.params), 0

    def zero_grad(self):
        for p in self.params:
            p.grad = None

    def step(self):
        self.t += 1
        beta1, beta2 = self.betas
        with minigrad.no_grad():
            for i, p in enumerate(self.params):
                if p.grad is not None:
                    self.m[i] = beta1 * self.m[i] + (1 - beta1) * p.grad
                    self.v[i] = beta2 * self.v[i] + (1 - beta2) * p.grad**2
                    m, v = self.m[i] / (1 - beta1**self.t), self.v[i] / (1 - beta2**self.t)
                    p -= self.lr * m / (v.sqrt() + self.eps)
