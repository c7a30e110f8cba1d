import dataclasses
import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dynax import InputError, feedback, nn
from dynax.feedback._genetic import cross, mutate
from dynax.feedback._transfer import NOISE
from dynax.studies._feedback import gains, interval, tasks_at
from dynax.studies._feedback_tasks import restoration_tasks
from dynax.studies._feedback_trial import Trial

KEY = jax.random.key(0)
RELU, TANH = nn.Activation("relu"), nn.Activation("tanh")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "f4")


def with_random_weights(build):
    """The same structure with weights from NumPy, which saves compiling JAX's generator."""
    generator = np.random.default_rng(1)

    def draw(path, leaf):
        low = 0.5 if "statistics" in jax.tree_util.keystr(path) else -0.8
        return generator.uniform(low, 0.8, leaf.shape).astype("f4")

    return jax.tree.map_with_path(draw, jax.eval_shape(build))


def perceptron(*sizes):
    dense = [nn.Dense(*pair, key=KEY) for pair in itertools.pairwise(sizes)]
    return nn.Sequential([layer for own in dense for layer in (own, TANH)][:-1])


def all_links(*widths):
    depth = np.repeat(range(len(widths)), widths)
    return feedback.Links(*np.nonzero(depth[:, None] > depth), widths)


NETWORK, LINKS = with_random_weights(lambda: perceptron(3, 4, 3, 2, 1)), all_links(4, 3, 2)


def test_transfer_entropy_of_a_driven_process_is_analytic_and_directed():
    x, noise = normal(2, 400, 100, 1)
    y = np.zeros_like(x)
    for t in range(1, len(y)):
        y[t] = 0.6 * y[t - 1] + 2 * x[t - 1] + noise[t]
    sources = np.concatenate([x, y, np.full_like(x, 0.1)], axis=-1)
    bits = np.asarray(feedback.transfer_entropy(sources, sources))
    assert bits[0, 1] == pytest.approx(0.5 * np.log2(1 + 2**2), abs=0.025)
    assert abs(np.delete(bits, 1)).max() < 0.003, "none backwards, to itself or from a constant"


def test_conditioning_removes_what_a_relay_passes_on():
    x, first, second = normal(3, 40_000, 1)
    relay = x + first
    y = relay + second
    sources = np.hstack([x, second])
    alone = feedback.transfer_entropy(sources, y, lag=0)
    assert alone[0, 0] == pytest.approx(0.5 * np.log2(3 / 2), abs=0.01)
    given = feedback.transfer_entropy(sources, y, relay, lag=0)
    assert given[0, 0] < 1e-3 and given[1, 0] > 3


def test_unit_entropies_match_regressions_on_all_layers_between():
    network = with_random_weights(lambda: perceptron(6, 4, 3, 3, 2, 1))
    inputs = normal(501, 6)[1:] + normal(501, 6)[:-1]
    series, widths = feedback.unit_series(network, inputs)
    found = np.asarray(feedback.unit_entropies(network, inputs).bits)
    series, depth = np.asarray(series, float)[:, 0], np.repeat(range(4), widths)
    covariance = np.corrcoef(np.hstack([series[1:], series[:-1]]).T) + NOISE * np.eye(24)

    def unexplained(unit, known):
        among = [unit, *known]
        return 1 / np.linalg.inv(covariance[np.ix_(among, among)])[0, 0]

    expected = np.zeros((12, 12))
    for i, j in np.argwhere(depth[:, None] < depth):
        known = [12 + j, *np.flatnonzero((depth > depth[i]) & (depth < depth[j]))]
        expected[i, j] = 0.5 * np.log2(unexplained(j, known) / unexplained(j, [i, *known]))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert expected[:4, 7:].max() > 0.02


def test_shannon_entropy_of_copies_and_of_independent_units():
    grid = np.indices((4, 4, 4), "f4").reshape(3, -1).T
    assert feedback.shannon_entropy(grid, 4) == pytest.approx(4 * np.log2(4))
    assert feedback.shannon_entropy(grid[:, :1] * np.float32([1, -2, 3]), 4) == 0
    assert np.isnan(feedback.shannon_entropy(np.where(grid == 3, np.nan, grid), 4))


def pairs(links):
    return set(zip(links.sources.tolist(), links.targets.tolist(), strict=True))


def test_selection_takes_the_top_of_each_pair_of_layers_or_of_all():
    bits = np.zeros((12, 12), "f4")
    bits[[0, 3, 1, 2, 6, 9], [5, 9, 6, 11, 10, 11]] = 1.0, 0.95, 0.85, 0.01, 0.3, 0.2
    entropies = feedback.UnitEntropies(bits, (4, 6, 2))
    assert pairs(feedback.select_links(entropies, by="largest")) == {(5, 0), (9, 3)}
    for select in (feedback.select_links, jax.jit(feedback.select_links)):
        assert pairs(select(entropies)) == {(5, 0), (9, 3), (11, 2), (10, 6)}


def test_controls_keep_what_they_should():
    links = feedback.select_links(feedback.UnitEntropies(normal(24, 24), (10, 8, 6)), 0.5)

    def layers(links):
        ends = (links.layer_of(links.sources).tolist(), links.layer_of(links.targets).tolist())
        return sorted(zip(*ends, strict=True))

    placed = feedback.random_links(links, KEY)
    assert layers(placed) == layers(links) and len(pairs(placed)) == len(links) == 94
    assert 30 < len(pairs(placed) & pairs(links)) < 64, "about half, by chance"

    network = feedback.FeedbackNetwork(NETWORK, links, normal(94))
    for probability, least, most in [(0.0, 0, 0), (0.5, 30, 64), (1.0, 94, 94)]:
        shuffled = feedback.shuffle_links(network, KEY, probability).links
        assert least <= (shuffled.sources != links.sources).sum() <= most
        assert (shuffled.targets == links.targets).all() and layers(shuffled) == layers(links)

    # w² + 5w + 1 parameters: 37 at width 4, and with 16 links 53, which width 5 misses by two.
    assert feedback.matching_width(lambda w: perceptron(2, w, w, 1), 4, all_links(4, 4)) == 6


def test_unrolling_follows_the_equation():
    weights, x = normal(len(LINKS)), normal(3)
    matrix = np.zeros((9, 9))
    matrix[LINKS.sources, LINKS.targets] = weights

    def forward(drive):
        layers = [x]
        for dense, own in zip(NETWORK.layers[::2], np.split(drive, [4, 7]), strict=False):
            layers.append(np.tanh(layers[-1] @ dense.weight + dense.bias + own))
        return np.concatenate(layers[1:])

    last = NETWORK.layers[-1]
    expected = forward(forward(np.zeros(9)) @ matrix)[7:] @ last.weight + last.bias
    found = eqx.filter_jit(feedback.FeedbackNetwork(NETWORK, LINKS, weights))(x)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_link_between_maps_acts_on_the_cells_beneath():
    network = nn.Sequential([RELU, nn.MaxPool(), RELU, nn.Flatten(), RELU])
    image = abs(normal(4, 4, 1))
    pooled = image.reshape(2, 2, 2, 2).max((1, 3))
    links = feedback.Links([1, 5], [0, 0], (1, 1, 4))
    unrolled = feedback.FeedbackNetwork(network, links, [0.5, 0.25])
    first = eqx.filter_jit(lambda x: unrolled.second_pass(x, unrolled.first_pass(x))[1][0])(image)
    expected = image[..., 0] + 0.5 * np.kron(pooled, np.ones((2, 2))) + 0.25 * pooled[1, 1]
    np.testing.assert_allclose(first[..., 0], expected, rtol=1e-6)


class Residual(nn.Layer):
    inner: nn.Layer

    def __call__(self, x, key=None):
        return x + self.inner(x, key)


def residual_classifier():
    stem = nn.Sequential([nn.Conv(1, 2, padded=False, key=KEY), RELU])
    block = Residual(nn.Conv(2, 2, key=KEY))
    return nn.Sequential([stem, block, RELU, nn.MaxPool(), nn.Flatten(), nn.Dense(8, 3, key=KEY)])


@pytest.mark.parametrize(
    ("build", "widths"),
    [
        (residual_classifier, (2, 2)),
        (lambda: nn.Autoencoder(1, 1, width=1, poolings=1, key=KEY), (1, 1, 2, 2, 1, 1)),
        (lambda: nn.Autoencoder(1, 1, width=1, enlarge=2, key=KEY), (2, 2, 1, 1)),
    ],
)
def test_zero_weights_leave_a_network_as_it_was(build, widths):
    network, links, image = with_random_weights(build), all_links(*widths), normal(7, 6, 1)
    unrolled = jax.jit(lambda weights: feedback.FeedbackNetwork(network, links, weights)(image))
    plain = eqx.filter_jit(network)(image)
    np.testing.assert_allclose(unrolled(np.zeros(len(links), "f4")), plain, atol=1e-5)
    assert abs(unrolled(normal(len(links))) - plain).max() > 1e-3


def test_evolution_finds_a_known_optimum_beside_a_region_of_nan():
    optimum = np.float32([-1, -0.5, 0.25, 0.875])

    def cost(genes):
        return jnp.where(genes[0] > 0.5, jnp.nan, ((genes - optimum) ** 2).sum())

    breeding = feedback.Breeding(bits=5, at_once=20)
    champions = jax.jit(lambda key: feedback.evolve(cost, 4, breeding, key=key))(KEY)
    assert champions.genes[-1].tolist() == optimum.tolist()
    assert len(champions.costs) == 201 and (np.diff(champions.costs) <= 0).all()


def test_mutation_and_crossover_have_the_stated_odds():
    breeding = feedback.Breeding(mutation=0.5, flip=0.2, bits=5)
    codes = np.asarray(eqx.filter_jit(mutate)(np.zeros((200, 200), "i4"), breeding, KEY))
    assert (codes[..., None] >> np.arange(6) & 1).mean((0, 1)) == pytest.approx(
        [0.1] * 5 + [0], abs=0.006
    )
    assert (codes == 0).mean() == pytest.approx(0.5 + 0.5 * 0.8**5, abs=0.01)

    parents = np.repeat(np.arange(3000)[:, None], 6, axis=1)
    children = np.asarray(jax.jit(cross)(parents, np.array([0, 0, 0, 7, 7, 7]), KEY))
    assert max(len(set(child)) for child in children) == 2
    cuts = np.diff(children.reshape(-1, 2, 3)) != 0
    assert cuts.sum(-1).max() == 1, "one cut in each chromosome"
    np.testing.assert_allclose(cuts.mean(0), 1 / 4, atol=0.03)


def squared_error(output, target):
    return ((output - target) ** 2).mean()


def test_evolved_feedback_recovers_a_teacher_and_is_dropped_when_it_does_not_validate():
    teacher = feedback.FeedbackNetwork(NETWORK, LINKS, 0.2 * normal(len(LINKS)))
    training, validation, unseen = ((x, jax.vmap(teacher)(x)) for x in normal(3, 100, 3))

    def evolve(validation):
        return feedback.evolve_feedback(
            NETWORK, LINKS, squared_error, training, validation, key=KEY
        )

    def error(network, examples):
        return float(squared_error(jax.vmap(network)(examples[0]), examples[1]))

    evolved = evolve(validation)
    assert error(evolved.network, unseen) < 0.1 * error(NETWORK, unseen)
    assert evolved.training[0] == pytest.approx(error(NETWORK, training), rel=1e-3)
    assert evolved.validation.min() == pytest.approx(error(evolved.network, validation), rel=1e-3)
    assert eqx.tree_equal(jax.device_get(evolved.network.network), NETWORK)

    x = validation[0]
    assert not evolve((x, jax.vmap(NETWORK)(x))).network.weights.any()
    with pytest.raises(InputError, match="not finite even without feedback"):
        evolve((x, np.nan * validation[1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: feedback.unit_series(nn.Sequential([RELU]), normal(5, 3)), "at least two"),
        (lambda: feedback.unit_series(RELU, normal(5, 3)), "Sequential or an Autoencoder"),
        (lambda: feedback.unit_entropies(NETWORK, normal(2, 3)), "longer series"),
        (lambda: feedback.transfer_entropy(normal(9, 1), normal(8, 1)), "share the shape"),
        (lambda: feedback.Links([0], [2], (2, 2)), "later layer"),
        (lambda: feedback.Links([4], [0], (2, 2)), "from 0 to 3"),
        (lambda: feedback.FeedbackNetwork(NETWORK, LINKS, [1.0]), "as many weights"),
        (lambda: feedback.FeedbackNetwork(NETWORK, all_links(1, 1), [1.0])(normal(3)), "select"),
        (lambda: feedback.select_links(feedback.UnitEntropies(np.eye(2), (1, 1)), 1), "threshold"),
        (
            lambda: feedback.select_links(feedback.UnitEntropies(np.nan * normal(2, 2), (1, 1))),
            "not finite",
        ),
        (lambda: feedback.matching_width(lambda _: NETWORK, 1, LINKS), "gain parameters"),
        (lambda: feedback.Breeding(members=1), "members"),
        (lambda: feedback.Breeding(mutation=30), "from 0 to 1"),
        (lambda: feedback.evolve(lambda genes: genes, 2, key=KEY), "one number"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_studys_interval_is_students_on_paired_differences():
    errors = [(1.0, 0.9), (2.0, 1.8), (3.0, 2.7)]
    trials = [Trial({"plain": a, "evolved": b}, 0, 0, 0, np.zeros(0)) for a, b in errors]
    assert interval(gains(trials, "evolved")) == pytest.approx((10, 4.303 * 5 / 3**0.5), rel=1e-3)


def test_the_studys_digits_are_split_without_overlap():
    (task,) = (task for task in tasks_at("paper") if task.key == "digits")
    splits = task.draw(np.random.default_rng(0))
    assert len({image.tobytes() for images, _ in splits for image in images}) == 1797


def test_the_studys_patches_pair_each_input_with_its_own_clean_target():
    effort = dataclasses.replace(tasks_at("smoke")[0].effort, examples=(20, 10, 10))
    noise, coarse = restoration_tasks(effort, "smoke", ("noise", "undersampling"), side=16)
    for inputs, targets in noise.draw(np.random.default_rng(0)):
        assert 0.45 < (inputs == targets).mean() < 0.7, "half the pixels are kept"
    splits = coarse.draw(np.random.default_rng(0))
    for inputs, targets in splits:
        assert (inputs == targets[:, ::4, ::4]).all() and targets.std() > 0.1
    assert len({patch.tobytes() for _, targets in splits for patch in targets}) == 40


@pytest.mark.parametrize(
    ("key", "inputs", "outputs"),
    [
        ("points_steep_10", (2,), (2,)),
        ("digits", (8, 8, 1), (10,)),
        ("blur", (16, 16, 1), (16, 16, 1)),
        ("undersampling", (4, 4, 1), (16, 16, 1)),
    ],
)
def test_the_studys_networks_fit_their_data(key, inputs, outputs):
    (task,) = (task for task in tasks_at("paper") if task.key == key)
    assert jax.eval_shape(lambda x: task.build(2, KEY)(x), normal(*inputs)).shape == outputs
