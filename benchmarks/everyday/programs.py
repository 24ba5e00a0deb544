"""The programs, each written for `T` in torch and lazy. One returns a number by which the two are compared."""

import numpy as np

rng = np.random.default_rng(0)


def run(program, T):
    rng.bit_generator.state = np.random.PCG64(0).state
    return program(T)


def _normal(T, *shape):
    return T.tensor(rng.standard_normal(shape, np.float32))


def _initialized(T, model):
    with T.no_grad():
        for parameter in model.parameters():
            parameter.copy_(_normal(T, *parameter.shape) * 0.1)
    return model


def advantages(T):
    """A backward recurrence with row writes that starts from a model's output, as in PPO."""
    critic = _initialized(T, T.nn.Linear(4, 4))
    rewards, values, ended = (_normal(T, 129, 4).sigmoid() for _ in range(3))
    with T.no_grad():
        result, running, after = T.zeros(128, 4), 0, critic(values[128])
        for t in reversed(range(128)):
            alive = 1 - ended[t + 1]
            result[t] = running = rewards[t] + 0.99 * after * alive - values[t] + 0.94 * alive * running
            after = values[t]
    return result.sum().item()


def episodes(T):
    """Policy gradients: a read at each step, and one backward pass for each episode, whose lengths differ."""
    policy = _initialized(T, T.nn.Sequential(T.nn.Linear(4, 32), T.nn.ReLU(), T.nn.Linear(32, 2)))
    optimizer = T.optim.Adam(policy.parameters())
    for length in rng.integers(10, 60, 12):
        terms = []
        for _ in range(length):
            choices = T.distributions.Categorical(policy(_normal(T, 4)).softmax(-1))
            choices.sample().item()
            terms.append(-choices.log_prob(T.tensor(int(rng.integers(2)))))
        optimizer.zero_grad()
        T.stack(terms).sum().backward()
        optimizer.step()
    return policy[0].weight.abs().sum().item()


def cell_in_a_loop(T):
    """An LSTMCell under a Python loop of 50 turns, trained."""
    cell, head = _initialized(T, T.nn.LSTMCell(1, 32)), _initialized(T, T.nn.Linear(32, 1))
    optimizer, x = T.optim.SGD([*cell.parameters(), *head.parameters()], 0.1), _normal(T, 50, 8, 1)
    for _ in range(20):
        state, outputs = None, []
        for row in x:
            state = cell(row, state)
            outputs.append(head(state[0]))
        loss = (T.stack(outputs) - x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def random_crops(T):
    """Augmentation of one image at a time, each cut to another size and resized."""
    total = 0.0
    for image in rng.integers(0, 255, (256, 40, 40, 3), dtype=np.uint8):
        height, width, top, left = *map(int, rng.integers(20, 33, 2)), *map(int, rng.integers(0, 8, 2))
        x = (T.from_numpy(image).permute(2, 0, 1).float() / 255)[:, top : top + height, left : left + width]
        total += T.nn.functional.interpolate(x[None], (32, 32), mode="bilinear").flip(-1).mean().item()
    return total


def tokenizing(T):
    """One small tensor for each line of a text, joined once, then batches cut at offsets that a tensor holds."""
    data = T.cat([T.tensor(rng.integers(0, 99, rng.integers(2, 17)).tolist()) for _ in range(2000)])
    offsets = [T.tensor(rng.integers(0, 9000, 64)) for _ in range(50)]
    return sum(T.stack([data[i : i + 64] for i in starts]).sum().item() for starts in offsets)


def batch_fetched_before_backward(T):
    """Gradient accumulation, with the next batch made between the forward and the backward pass, as nanoGPT does."""
    layers = [T.nn.TransformerEncoderLayer(128, 2, 512, 0.0, batch_first=True) for _ in range(2)]
    model = _initialized(T, T.nn.Sequential(T.nn.Embedding(200, 128), *layers))
    optimizer = T.optim.AdamW(model.parameters())

    def batch():
        return T.tensor([list(range(i, i + 128)) for i in T.tensor(rng.integers(0, 40, 8)) + 0])

    x = batch()
    for _ in range(40):
        for _ in range(2):
            loss = (model(x) - 1).square().mean()
            x = batch()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def notebook_lines(T):
    lines = """x + 1; x * x; x / 2; x**2; x @ x.T; x[0]; x[:, 1]; x[1:, ::2]; x[i]; x[x > 0]; x.sum(); x.mean(0);
    x.var(1); x.max(); x.max(1)[0]; x.argmax(); x.topk(2)[0]; x.sort()[0]; x.median(); x.cumsum(1); x.prod(); x.norm();
    x.abs().sqrt(); x.exp(); x.sin(); x.tanh(); x.sigmoid(); x.softmax(-1); x.relu(); x.clamp(-0.5, 0.5); x.round();
    x.long(); x.half(); (x > 0).any(); T.where(x > 0, x, 0); x.nonzero(); T.cat([x, x]); T.stack([x, x], 1);
    x.repeat(1, 2); x.flip(0); x.roll(1); x.tril(); x.diag(); x[:, :3].inverse(); x[:, :3].det(); T.eye(3);
    T.einsum('ij,kj->ik', x, x); x.gather(1, i[:, None]); F.one_hot(i); i.unique(); i.bincount(); T.fft.rfft(x).abs();
    F.conv2d(im, im[..., :3, :3]); F.max_pool2d(im, 2); F.interpolate(im, scale_factor=2); F.cross_entropy(x, i);
    F.layer_norm(x, (4,)); T.linspace(0, 1, 5); T.arange(10); x.std()"""
    names = {
        "T": T,
        "F": T.nn.functional,
        "x": _normal(T, 3, 4),
        "im": _normal(T, 1, 2, 6, 6),
        "i": T.tensor([2, 0, 1]),
    }
    for line in lines.split(";"):
        result = eval(line.strip(), names)
        yield result, repr(result)


def notebook(T):
    """Sixty different lines, each printed."""
    return sum(float(np.sum(result.tolist())) for result, _ in notebook_lines(T))


def beam_search(T):
    """Beams that grow, are reordered, and drop out when they end."""
    model = _initialized(T, T.nn.Sequential(T.nn.Embedding(50, 32), T.nn.Tanh(), T.nn.Linear(32, 50)))
    total = 0.0
    with T.no_grad():
        for first in range(1, 21):
            beams, scores = T.tensor([[first]]), T.zeros(1)
            while len(beams) > 0 and beams.shape[1] < 25:
                logits = model(beams).mean(1) * 30
                scores, best = (scores[:, None] + logits.log_softmax(-1)).flatten().topk(6)
                beams = T.cat([beams[best // 50], (best % 50)[:, None]], 1)
                alive = beams[:, -1] % 7 != 0
                total += scores[~alive].sum().item()
                beams, scores = beams[alive], scores[alive]
    return total


def tree_search(T):
    """Counts in small tensors, read and written one number at a time."""
    visits, values, prior = T.zeros(64, 4), T.zeros(64, 4), _normal(T, 64, 4).softmax(1)
    for reward in rng.random(400):
        node, path = 0, []
        while node < 64:
            bound = values[node] / visits[node].clamp(min=1) + prior[node] * visits[node].sum().sqrt() / (
                1 + visits[node]
            )
            move = int(bound.argmax())
            path.append((node, move))
            node = 4 * node + move + 1
        for node, move in path:
            visits[node, move] += 1
            values[node, move] += float(reward)
    return values.sum().item()


def particles(T):
    """A simulation of 2,000 steps, from which particles that leave are removed."""
    position, velocity = _normal(T, 60, 2), _normal(T, 60, 2)
    for step in range(2000):
        apart = position[None] - position[:, None]
        velocity += 1e-4 * (apart / (apart.square().sum(-1, keepdim=True) + 1) ** 1.5).sum(1)
        position += 2e-3 * velocity
        if step % 50 == 0:
            inside = position.norm(dim=1) < 5
            position, velocity = position[inside], velocity[inside]
    return position.abs().sum().item()


def collation(T):
    """Sentences of many lengths, sorted, padded and masked."""
    total = 0
    for _ in range(200):
        rows = [T.tensor(rng.integers(1, 99, length)) for length in rng.integers(3, 60, rng.integers(8, 17))]
        lengths, order = T.tensor(list(map(len, rows))).sort(descending=True, stable=True)
        batch = T.nn.utils.rnn.pad_sequence([rows[i] for i in order], batch_first=True)
        mask = T.arange(batch.shape[1])[None] < lengths[:, None]
        total += T.nn.functional.pad(batch.masked_fill(~mask, -100)[:, 1:], (0, 1), value=-100).sum().item()
    return total


def metrics(T):
    """A confusion matrix, top-k accuracy and each class's average precision, over batches of uneven size."""
    confusion, total, seen = T.zeros(10, 10, dtype=T.long), 0.0, []
    for size in rng.integers(20, 200, 150):
        logits, labels = _normal(T, size, 10), T.tensor(rng.integers(0, 10, size))
        confusion += T.bincount(labels * 10 + logits.argmax(1), minlength=100).view(10, 10)
        total += (logits.topk(3).indices == labels[:, None]).any(1).float().mean().item()
        seen.append((logits.softmax(1), labels))
    scores, labels = map(T.cat, zip(*seen))
    for label in range(10):
        hits = (labels == label)[scores[:, label].argsort(descending=True)]
        total += (hits.cumsum(0) / T.arange(1, len(hits) + 1))[hits].mean().item()
    return total + confusion.diag().sum().item()


def solvers(T):
    """Conjugate gradients and Newton's method on systems of many sizes, each until it converges."""
    total = 0.0
    for size in range(5, 45):
        a, b = _normal(T, size, size).double(), _normal(T, size).double()
        a = a @ a.T + T.eye(size)
        x, residual, direction = T.zeros_like(b), b, b
        while residual.norm() > 1e-8:
            image = a @ direction
            rate = residual @ residual / (direction @ image)
            x, after = x + rate * direction, residual - rate * image
            residual, direction = after, after + (after @ after) / (residual @ residual) * direction
        while (error := a @ x + x**3 - b).abs().max() > 1e-9:
            x = x - T.linalg.solve(a + T.diag(3 * x**2), error)
        total += x.abs().sum().item()
    return total


def clustering(T):
    """k-means with a mask for each cluster, and then non-maximum suppression."""
    points = _normal(T, 600, 4)
    centres = points[:8].clone()
    for _ in range(25):
        nearest = T.cdist(points, centres).argmin(1)
        centres = T.stack([points[nearest == k].mean(0) for k in range(8)])
    order, kept = points[:, 0].argsort(), []
    while len(order):
        kept.append(order[0].item())
        order = order[1:][(points[order[1:]] - points[order[0]]).abs().amax(1) > 0.6]
    return centres.abs().sum().item() + sum(kept)


PROGRAMS = [
    advantages, episodes, cell_in_a_loop, random_crops, tokenizing, batch_fetched_before_backward, notebook,
    beam_search, tree_search, particles, collation, metrics, solvers, clustering,
]  # fmt: skip
