import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

import hrleval
from hrleval import UserError
from hrleval.envs.bipedal import Bipedal
from hrleval.evaluation.rollout import rollout
from hrleval.evaluation.session import open_session, resolve
from hrleval.evaluation.settings import Evaluation
from hrleval.nn.devices import torch_seeded
from hrleval.perturbations.attack import ObservationAttack
from hrleval.protocols import Agent, Episode, PerturbationContext
from hrleval.protocols.gradients import DifferentiablePolicy, PolicyOutput
from hrleval.settings import chosen
from hrleval.trees import tree_map, zeros_for
from tests.perturbations.bench import REALS, Clock, play_one

WEIGHTS = torch.tensor([0.01, -0.02, 0.03])
SLOTS = np.arange(40)


class Offering(Agent):
    def __init__(self, forward):
        self._forward = forward

    def act(self, slots, observation):
        raise AssertionError("an attack must not make the agent act")

    def differentiable_policy(self):
        return DifferentiablePolicy(lambda slots, observation: self._forward(observation))


def linear(observation):
    return PolicyOutput(actions=(observation @ WEIGHTS)[:, None].expand(-1, 2))


def moves(forward, clean=1.0, space=REALS, parameters=None, **settings):
    """How far the attack moves one observation in each of 40 episodes."""
    env = Clock(len(SLOTS), space)
    context = PerturbationContext("perturbation", "Clock", env, Offering(forward))
    attack = ObservationAttack(**settings).build(context)
    own = parameters or (lambda slot: {})
    attack.reset(SLOTS, [Episode(i, i, parameters=own(i)) for i in SLOTS.tolist()])
    observation = tree_map(lambda blank: blank + blank.dtype.type(clean), zeros_for(space, 40))
    attacked = attack.observation(SLOTS, observation)
    tree_map(lambda new, old: np.testing.assert_equal(new.dtype, old.dtype), attacked, observation)
    return tree_map(lambda new, old: new.astype(float) - old, attacked, observation)


@pytest.mark.parametrize("method", ["fgsm", "pgd"])
def test_a_linear_policy_is_moved_to_one_of_its_two_worst_corners(method):
    moved = moves(linear, method=method, epsilon=0.25)
    assert {tuple(row) for row in moved} == {(0.25, -0.25, 0.25), (-0.25, 0.25, -0.25)}


def test_a_discrete_choice_is_pushed_towards_its_rival_however_sure_the_policy_is():
    def sure(observation):
        return PolicyOutput(
            logits=[torch.stack([500 + observation @ WEIGHTS, 0 * observation[:, 0]], 1)]
        )

    assert (moves(sure, epsilon=0.25) == [-0.25, 0.25, -0.25]).all()


def test_pgd_finds_a_maximum_inside_the_box_that_fgsm_steps_over():
    def bump(observation):
        return PolicyOutput(actions=0.5 * torch.sin(observation[:, :2] * torch.pi))

    reached = {
        method: np.abs(np.sin(moves(bump, clean=0, method=method, epsilon=1)[:, :2] * np.pi)).mean()
        for method in ("fgsm", "pgd")
    }
    assert reached["pgd"] > 0.9
    assert reached["fgsm"] < 0.01


def test_uniform_fills_the_box_and_needs_no_gradients():
    attack = ObservationAttack(method="uniform", epsilon=0.5)
    moved = play_one(attack, length=1000).seen - play_one(length=1000).seen
    assert 0.49 < np.abs(moved).max() <= 0.5
    np.testing.assert_allclose(moved.std(axis=0), 0.5 / 3**0.5, rtol=0.06)


def test_entries_units_and_an_episodes_own_epsilon_set_the_box():
    moved = moves(
        linear,
        entries=[0, 2],
        units="reference",
        reference=[1, 1, 4],
        parameters=lambda slot: {"perturbation.epsilon": slot % 2 / 8},
    )
    assert not moved[0::2].any()
    assert (np.abs(moved[1::2]) == [0.125, 0, 0.5]).all()


@pytest.mark.parametrize("method", ["uniform", "pgd"])
def test_pixels_stay_whole_and_in_range_and_discrete_parts_stay_as_they_are(method):
    space = spaces.Dict(eye=spaces.Box(0, 255, (4, 4, 3), np.uint8), gear=spaces.Discrete(9))

    def brightness(observation):
        assert observation["gear"].dtype == torch.int64
        return PolicyOutput(actions=observation["eye"].mean(dim=(1, 2))[:, :2] / 255)

    moved = moves(brightness, space=space, method=method, epsilon=3.9)
    assert (moved["eye"].min(), moved["eye"].max()) == (-1, 3)
    assert not moved["gear"].any()
    with pytest.raises(UserError, match="would change no pixel"):
        moves(brightness, space=space, method=method, epsilon=8 / 255)


def test_it_works_where_the_caller_has_switched_gradients_off():
    with torch.inference_mode():
        assert (np.abs(moves(linear, epsilon=0.25)) == 0.25).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")
def test_in_inference_mode_a_file_is_attacked_and_a_module_made_there_is_refused(tmp_path):
    how = {"episodes": 1, "max_steps": 3, "audit": False, "progress": False, "trust": True}

    def attacked(policy):
        result = hrleval.evaluate(policy, "Pendulum-v1", perturbation=ObservationAttack(), **how)
        return result.episodes["return"].item()

    torch.jit.script(torch.nn.Linear(3, 1)).save(tmp_path / "policy.pt")
    expected = attacked(tmp_path / "policy.pt")
    with torch.inference_mode():
        assert attacked(tmp_path / "policy.pt") == expected
        module = torch.nn.Linear(3, 1)
        with pytest.raises(UserError, match="deepcopy made outside"):
            attacked(module)
    assert attacked(copy.deepcopy(module)) < 0


def test_agents_without_gradients_are_refused():
    with pytest.raises(UserError, match=r"RandomAgent offers no .*method=uniform"):
        hrleval.evaluate("random", "Pendulum-v1", perturbation=ObservationAttack(), episodes=2)
    with pytest.raises(UserError, match="no gradient from the policy"):
        moves(lambda observation: linear(observation.detach()))


@pytest.mark.parametrize(
    ("env", "inputs", "outputs"), [("Pendulum-v1", 3, 1), ("CartPole-v1", 4, 2)]
)
def test_a_users_torch_module_is_attacked_and_gets_no_gradients_of_its_own(env, inputs, outputs):
    with torch_seeded(0):
        module = torch.nn.Linear(inputs, outputs)

    def returns(attack):
        settings = {"episodes": 4, "max_steps": 30, "audit": False, "progress": False}
        return hrleval.evaluate(module, env, perturbation=attack, **settings).episodes["return"]

    assert not returns(ObservationAttack(epsilon=2, steps=2)).equals(returns(None))
    assert module.weight.grad is None


def actions(agent, perturbation, num_envs=5):
    """The bits of every action in five short episodes of a sampling agent."""
    acting = chosen("agent", agent, deterministic=False)
    job = Evaluation(
        agent=acting, env=Bipedal(), perturbation=perturbation, episodes=5, num_envs=num_envs
    )
    taken = {index: [] for index in range(5)}
    with open_session(resolve(job)[0]) as session:
        parts = session.env, session.agent, job.episode_list(), 12, session.perturbations
        for step in rollout(*parts):
            for episode, action in zip(step.episodes, step.action, strict=True):
                taken[episode.index].append(action.tobytes())
    return taken


@pytest.mark.parametrize("agent", ["sac", "hsd3"])
def test_actions_do_not_depend_on_the_batch_and_the_agents_state_is_untouched(agent):
    attack, clean = ObservationAttack(steps=3), actions(agent, None)
    assert actions(agent, attack) == actions(agent, attack, num_envs=2) != clean
    assert actions(agent, ObservationAttack(epsilon=0)) == clean
    # A box too small to hold another number runs the whole attack, which must leave no trace.
    assert actions(agent, ObservationAttack(epsilon=1e-300, steps=2)) == clean


@pytest.mark.parametrize("agent", ["sac", "hsd3"])
def test_the_differentiable_policy_gives_the_next_action_and_its_true_gradient(agent):
    job = Evaluation(agent=chosen("agent", agent, deterministic=True), env=Bipedal(), episodes=3)
    slots, episodes = np.arange(3), [Episode(i, i) for i in range(3)]
    generator = torch.Generator().manual_seed(0)
    with open_session(resolve(job)[0]) as session:
        forward = session.agent.differentiable_policy().forward
        session.agent.reset(slots, episodes)
        observation = session.env.reset(slots, episodes)
        for _ in range(7):  # HSD-3 decides at steps 0 and 5.
            clean = tree_map(lambda array: torch.tensor(array, dtype=torch.float32), observation)
            way = tree_map(lambda part: torch.randn(part.shape, generator=generator), clean)

            def along(distance, clean=clean, way=way):
                return forward(slots, tree_map(lambda x, v: x + distance * v, clean, way)).actions

            slope = torch.autograd.functional.jacobian(along, torch.tensor(0.0))
            measured = (along(2e-5) - along(-2e-5)) / 4e-5
            assert (slope - measured).norm() < 0.1 * measured.norm()
            expected, action = along(0.0), session.agent.act(slots, observation)
            np.testing.assert_allclose(expected, action, atol=1e-4)
            observation = session.env.step(slots, action).observation
